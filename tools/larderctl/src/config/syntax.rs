// SPDX-License-Identifier: GPL-2.0

//! The lexical side of config files: encodings, line endings, comments and quotes.

use anyhow::{bail, ensure, Result};

const BYTE_ORDER_MARK: char = '\u{feff}';
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// The file's text with `\n` line endings. Undecodable bytes matter only outside comments, so they
/// become U+FFFD here.
pub fn decode(bytes: &[u8]) -> String {
    // A byte-order mark overrides UTF-8.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Blanks, and the invisible characters that editors and web pages leave behind.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, BYTE_ORDER_MARK | '\u{200b}' | '\x1a')
}

/// A keyword and its value.
pub struct Statement<'a> {
    pub keyword: String,
    pub value: &'a str,
    pub quoted: bool,
}

impl<'a> Statement<'a> {
    /// Returns `None` for a blank line or a comment.
    pub fn parse(line: &'a str) -> Result<Option<Self>> {
        let line = line.trim_matches(is_blank);
        if line.is_empty() || line.starts_with('#') {
            return Ok(None);
        }
        let end = line.find(|c| is_blank(c) || c == '=' || c == '#');
        let (keyword, rest) = line.split_at(end.unwrap_or(line.len()));
        let rest = rest.trim_start_matches(is_blank);
        let rest = rest
            .strip_prefix('=')
            .unwrap_or(rest)
            .trim_start_matches(is_blank);
        let quoted = unquote(rest)?;
        let value = quoted.unwrap_or_else(|| without_comment(rest));
        let garbled = |c: char| c == char::REPLACEMENT_CHARACTER || (c.is_control() && c != '\t');
        ensure!(
            !keyword.contains(garbled) && !value.contains(garbled),
            "the line has control characters or is not UTF-8 text"
        );
        Ok(Some(Self {
            keyword: keyword.to_lowercase(),
            value,
            quoted: quoted.is_some(),
        }))
    }

    /// The value of a setting in which `#` cannot be meant literally.
    pub fn plain_value(&self) -> &'a str {
        let value = self
            .value
            .split_once('#')
            .map_or(self.value, |(value, _)| value);
        value.trim_matches(is_blank)
    }
}

fn unquote(text: &str) -> Result<Option<&str>> {
    let opened = |&(open, close)| Some((text.strip_prefix::<char>(open)?, close));
    let Some((rest, close)) = QUOTES.iter().find_map(opened) else {
        return Ok(None);
    };
    let Some((value, after)) = rest.split_once::<char>(close) else {
        bail!("the quote is not closed");
    };
    let after = after.trim_start_matches(is_blank);
    ensure!(
        after.is_empty() || after.starts_with('#'),
        "there is text after the closing quote"
    );
    Ok(Some(value))
}

/// As in a shell, `#` starts a comment only at the start of a word.
fn without_comment(text: &str) -> &str {
    let starts_word = |&at: &usize| at == 0 || text[..at].ends_with(is_blank);
    let end = text.match_indices('#').map(|(at, _)| at).find(starts_word);
    text[..end.unwrap_or(text.len())].trim_end_matches(is_blank)
}

/// The value in a form that reads back the same.
pub fn quote(value: &str) -> String {
    let special = |c| is_blank(c) || c == '#' || c == '=' || QUOTES.iter().any(|pair| pair.0 == c);
    match QUOTES.iter().find(|(_, close)| !value.contains(*close)) {
        Some((open, close)) if value.contains(is_blank) || value.starts_with(special) => {
            format!("{open}{value}{close}")
        }
        _ => value.to_owned(),
    }
}
