//! The access rules of an application credential: the only requests that its tokens may make.

use serde::Deserialize;

/// Users write both the rules and the paths. A request that needs more comparisons than this is refused.
const MOST_STEPS: usize = 1_000_000;

#[derive(Debug, Deserialize)]
pub(super) struct AccessRule {
    service: String,
    method: String,
    /// `*` and `{name}` stand for one or more characters other than `/`, and `**` for anything or nothing.
    path: String,
}

/// Whether one of `rules` covers the request. `path` is as it was sent, without the query.
pub(super) fn allow(rules: &[AccessRule], service: &str, method: &str, path: &str) -> bool {
    // `/ports/.json` looks like one port to a rule, and is all of them to the router.
    if path.ends_with("/.json") {
        return false;
    }
    let mut steps_left = MOST_STEPS;
    let mut relevant = rules.iter().filter(|rule| rule.service == service && rule.method == method);
    relevant.any(|rule| fits(rule.path.as_bytes(), path.as_bytes(), &mut steps_left))
}

/// Goes through the pattern once, keeping every place in `path` at which the part read so far can end.
fn fits(mut pattern: &[u8], path: &[u8], steps_left: &mut usize) -> bool {
    let mut ends = vec![0];
    while let Some(&first) = ends.first() {
        let (length, next): (usize, Vec<usize>) = match pattern {
            [] => return ends.last() == Some(&path.len()),
            [b'*', b'*', ..] => (2, (first..=path.len()).collect()),
            [b'*', ..] => (1, within_segment(path, &ends)),
            [b'{', ..] => match pattern.iter().position(|&byte| byte == b'}') {
                Some(close) => (close + 1, within_segment(path, &ends)),
                None => return false,
            },
            [literal, ..] => {
                (1, ends.iter().filter(|&&end| path.get(end) == Some(literal)).map(|end| end + 1).collect())
            }
        };
        *steps_left = steps_left.saturating_sub(ends.len() + next.len());
        if *steps_left == 0 {
            return false;
        }
        (pattern, ends) = (&pattern[length..], next);
    }
    false
}

/// The places that lie one or more characters beyond one of `starts`, with no slash between. Both are in order.
fn within_segment(path: &[u8], starts: &[usize]) -> Vec<usize> {
    let mut ends: Vec<usize> = Vec::new();
    for &start in starts {
        if ends.last().is_none_or(|&last| last < start) {
            let length = path[start..].iter().take_while(|&&byte| byte != b'/').count();
            ends.extend(start + 1..=start + length);
        }
    }
    ends
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn covers(pattern: &str, path: &str) -> bool {
        let rule = AccessRule { service: "network".into(), method: "GET".into(), path: pattern.into() };
        allow(&[rule], "network", "GET", path)
    }

    /// The same meaning, by trying every split.
    fn slowly(pattern: &str, path: &str) -> bool {
        if let Some(rest) = pattern.strip_prefix("**") {
            (0..=path.len()).any(|end| slowly(rest, &path[end..]))
        } else if let Some(rest) = pattern.strip_prefix('*').or_else(|| pattern.strip_prefix("{id}")) {
            (1..=path.len()).any(|end| !path[..end].contains('/') && slowly(rest, &path[end..]))
        } else if pattern.is_empty() {
            path.is_empty()
        } else {
            path.starts_with(&pattern[..1]) && slowly(&pattern[1..], &path[1..])
        }
    }

    proptest! {
        #[test]
        fn a_pattern_covers_what_some_split_of_the_path_fits(
            pattern in r"(a|b|/|\*|\{id\}){0,6}",
            path in "[ab/]{0,6}",
        ) {
            prop_assert_eq!(covers(&pattern, &path), slowly(&pattern, &path));
        }
    }

    #[test]
    fn a_match_that_takes_too_long_is_refused() {
        let pattern = "**a".repeat(70);
        assert!(covers(&pattern, &"a".repeat(100)));
        assert!(!covers(&pattern, &"a".repeat(30_000)));
    }
}
