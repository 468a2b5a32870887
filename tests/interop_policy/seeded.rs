//! Rules from a seed.

use fastrand::Rng;

/// From `ISOSPIN_SEED`, so that other cases can be tried.
pub fn rng() -> Rng {
    Rng::with_seed(std::env::var("ISOSPIN_SEED").map_or(1, |seed| seed.parse().expect("ISOSPIN_SEED is a number")))
}

pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

/// A rule of up to `size` checks.
pub fn rule(rng: &mut Rng, checks: &[&str], size: usize) -> String {
    let text = if size > 1 && rng.u8(..5) > 0 {
        let left = rng.usize(1..size);
        let word = pick(rng, &["and", "or", "or", "AND", "Or"]);
        format!("{} {word} {}", rule(rng, checks, left), rule(rng, checks, size - left))
    } else {
        (*pick(rng, checks)).to_owned()
    };
    match rng.u8(..10) {
        0 => format!("not {text}"),
        1 => format!("NOT ( {text} )"),
        2 | 3 => format!("({text})"),
        _ => text,
    }
}
