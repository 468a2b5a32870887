//! The nested blocks in which keepalived and conntrackd are configured.

/// keepalived complains of an empty block, so none is written.
pub(super) fn block(head: &str, items: impl IntoIterator<Item = String>) -> String {
    let indented = |item: String| item.lines().map(|line| format!("    {line}\n")).collect::<String>();
    let body: String = items.into_iter().map(indented).collect();
    if body.is_empty() { body } else { format!("{head} {{\n{body}}}\n") }
}
