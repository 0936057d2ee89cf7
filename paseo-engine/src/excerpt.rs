//! Shortening text for lists and messages, always visibly.

/// The first `chars` characters.
pub(crate) fn start(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}

/// The last `chars` characters.
pub(crate) fn end(text: &str, chars: usize) -> String {
    match text.char_indices().nth_back(chars) {
        Some((cut, last_dropped)) => format!("…{}", &text[cut + last_dropped.len_utf8()..]),
        None => text.to_owned(),
    }
}
