//! The syntax of one file.

use std::path::Path;

use super::{Assignment, FileError, Origin, section_name};

pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<Assignment>, FileError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut assignments: Vec<Assignment> = Vec::new();
    let mut section = None;
    let mut continuable = false;
    for (index, line) in text.lines().enumerate() {
        let origin = || Origin::File(path.to_owned(), index + 1);
        let refuse = |reason| FileError::Syntax { origin: origin(), reason };
        // Files joined with `cat` have a byte-order mark at the start of each part.
        let line = line.trim_start_matches('\u{feff}').trim_end();
        let indented = line.starts_with([' ', '\t']);
        let continues = indented && continuable;
        if !continues && (line.is_empty() || line.trim_start().starts_with(['#', ';'])) {
            continuable = false;
        } else if line.contains([char::REPLACEMENT_CHARACTER, '\0']) {
            return Err(refuse("this line is not UTF-8 text; save the file as UTF-8"));
        } else if indented {
            let continued = assignments.last_mut().filter(|_| continues);
            let continued =
                continued.ok_or_else(|| refuse("an indented line continues a value, but none precedes it"))?;
            continued.value.push('\n');
            continued.value.push_str(line.trim_start());
        } else if let Some(header) = line.strip_prefix('[') {
            section = Some(section_header(header).map_err(refuse)?);
            continuable = false;
        } else {
            let (key, value) = key_and_value(line).map_err(refuse)?;
            let section = section.clone().ok_or_else(|| refuse("an option must follow a header such as [DEFAULT]"))?;
            assignments.push(Assignment { section, key: key.to_owned(), value: value.to_owned(), origin: origin() });
            continuable = true;
        }
    }
    Ok(assignments)
}

fn section_header(after_bracket: &str) -> Result<String, &'static str> {
    match after_bracket.strip_suffix(']') {
        None => Err("a section header must end with ']', with no comment after it"),
        Some("") => Err("this section has no name"),
        Some(name) => Ok(section_name(name)),
    }
}

fn key_and_value(line: &str) -> Result<(&str, &str), &'static str> {
    let (key, value) = line.split_once(['=', ':']).ok_or("expected 'option = value', '[section]' or '# comment'")?;
    let (key, value) = (key.trim(), value.trim());
    if key.is_empty() {
        return Err("the option's name is missing");
    }
    let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    Ok((key, unquoted.unwrap_or(value)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Vec<String> {
        let assignments = parse(Path::new("a.conf"), text).unwrap();
        assignments.iter().map(|a| format!("{}.{}={}", a.section, a.key, a.value)).collect()
    }

    fn refusal(text: &str) -> String {
        parse(Path::new("a.conf"), text).unwrap_err().to_string()
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let clean = read("[DEFAULT]\nhost = a\n[agent]\nlist = x,y\n");
        for text in [
            "\u{feff}[DEFAULT]\r\nhost = a\r\n[agent]\r\nlist = x,y",
            "[DEFAULT]\rhost: a\r[AGENT]\rlist=\"x,y\"  \r",
            "# one\n[DEFAULT]\n  # two\nhost\t=\t'a'\n; three\n\u{feff}[Agent]\nlist = x,y\n\n",
        ] {
            assert_eq!(read(text), clean, "{text:?}");
        }
    }

    #[test]
    fn the_first_separator_splits_and_comments_do_not_trail() {
        assert_eq!(read("[s]\na = b:c # d\ne: f=g\nh = \"i'"), ["s.a=b:c # d", "s.e=f=g", "s.h=\"i'"]);
    }

    #[test]
    fn indented_lines_continue_a_value_until_a_blank_line() {
        assert_eq!(read("[s]\na = 1,\n  2,\n\t3"), ["s.a=1,\n2,\n3"]);
        assert!(refusal("[s]\na = 1\n\n  2").starts_with("a.conf:4: an indented line"));
    }

    #[test]
    fn refusals_give_the_line_without_quoting_it() {
        assert!(refusal("password = hunter2").starts_with("a.conf:1: an option must follow"));
        assert!(refusal("[s] # note").starts_with("a.conf:1: a section header"));
        assert!(refusal("[s]\n= 1").starts_with("a.conf:2: the option's name"));
        assert!(!refusal("[s]\nhunter2").contains("hunter2"));
    }

    proptest! {
        #[test]
        fn any_text_is_read_or_refused_at_a_line_it_has(text in "[\\[\\]a=:#'\" \t\n\u{feff}é]{0,40}") {
            if let Err(FileError::Syntax { origin: Origin::File(_, line), .. }) = parse(Path::new("a"), &text) {
                prop_assert!(line <= text.lines().count());
            }
        }
    }
}
