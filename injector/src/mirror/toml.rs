//! Just enough TOML to find places in a file without rewriting it. A parser would not fit the size budget. No I/O.

/// A string with its quotes, a bare word, a line end, or one mark of punctuation.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub start: usize,
    pub text: &'a str,
}

impl<'a> Token<'a> {
    pub fn is_string(self) -> bool {
        self.text.starts_with(['"', '\''])
    }

    /// Without quotes. Escapes stay as they are.
    pub fn word(self) -> &'a str {
        self.text.trim_matches(['"', '\''])
    }
}

/// Comments and spaces are left out.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let length = match first {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => string_length(rest.as_bytes()),
            _ if is_bare(first) => rest.find(|c| !is_bare(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if !matches!(first, '#' | ' ' | '\t' | '\r' | '\u{feff}') {
            tokens.push(Token { start, text: &rest[..length] });
        }
        start += length;
    }
    tokens
}

fn string_length(text: &[u8]) -> usize {
    let quotes = &text[..if text.starts_with(&[text[0]; 3]) { 3 } else { 1 }];
    let mut end = quotes.len();
    while end < text.len() && !text[end..].starts_with(quotes) {
        end += if text[end] == b'\\' && quotes[0] == b'"' { 2 } else { 1 };
    }
    text.len().min(end + quotes.len())
}

/// A table's header, or a key with its value, however many lines that takes.
pub struct Statement<'a> {
    /// Of its first line.
    pub start: usize,
    pub tokens: Vec<Token<'a>>,
}

impl<'a> Statement<'a> {
    /// Whether its first tokens are these, quoted or not.
    pub fn opens_with(&self, words: &[&str]) -> bool {
        self.tokens.len() >= words.len() && self.tokens.iter().zip(words).all(|(token, word)| token.word() == *word)
    }

    pub fn value_of(&self, key: &str) -> Option<&'a str> {
        self.tokens.get(2).filter(|_| self.opens_with(&[key, "="])).map(|value| value.word())
    }

    /// As it stands in `text`, without a comment after it.
    pub fn written<'t>(&self, text: &'t str) -> &'t str {
        &text[self.start..self.tokens.last().map_or(self.start, |last| last.start + last.text.len())]
    }
}

pub fn statements(text: &str) -> Vec<Statement<'_>> {
    let (mut statements, mut depth) = (Vec::new(), 0usize);
    let mut current = Statement { start: 0, tokens: Vec::new() };
    for token in tokens(text).into_iter().chain([Token { start: text.len(), text: "\n" }]) {
        match token.text {
            "[" | "{" => depth += 1,
            "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        if token.text != "\n" {
            current.tokens.push(token);
        } else if depth == 0 {
            let ended = std::mem::replace(&mut current, Statement { start: token.start + 1, tokens: Vec::new() });
            statements.extend((!ended.tokens.is_empty()).then_some(ended));
        }
    }
    statements
}

pub fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        if c.is_ascii_control() || c == '"' || c == '\\' {
            quoted += &format!("\\u{:04x}", c as u32)
        } else {
            quoted.push(c)
        }
    }
    quoted + "\""
}
