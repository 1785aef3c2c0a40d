//! Keeps secrets out of errors, also those that were typed where no secret belongs.

use diagnostic::Diagnostic;

pub(crate) const HIDDEN: &str = "...";
/// 16 bytes in base64: the shortest TSIG secret that common tools make.
const MIN_PADDED_LEN: usize = 24;
const MIN_UNPADDED_LEN: usize = 22;
/// 16 bytes in hexadecimal: a cookie secret.
const MIN_HEX_LEN: usize = 32;
/// In anything shorter, mixed case says little.
const MIN_MIXED_LEN: usize = 8;

/// Hides each word of the diagnostic's quoted line that looks like a secret, in that line and in
/// the sentences about it.
pub fn without_secrets(diagnostic: Diagnostic) -> Diagnostic {
    let line = diagnostic.text.clone().unwrap_or_default();
    secret_words(&line).fold(diagnostic, hide)
}

/// Like [`without_secrets`], for an error in zone text, where most base64 is public. It acts only
/// on the lines of a key file or a config, which a slip in `$INCLUDE` or in a command makes us parse.
pub fn without_key_material(diagnostic: Diagnostic) -> Diagnostic {
    let line = diagnostic.text.as_deref().unwrap_or_default().trim();
    let first_word = line.split_whitespace().next().unwrap_or_default();
    let is_bare_secret = first_word == line && line.len() >= MIN_PADDED_LEN;
    if first_word.ends_with(':') || is_bare_secret || line.contains("secret") {
        return without_secrets(diagnostic);
    }
    diagnostic
}

pub(crate) fn secret_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c| !is_base64(c)).filter(|word| looks_like_secret(word));
    words.chain(secrets_as_key_names(text)).map(|word| word.trim_end_matches('='))
}

/// A secret is often typed as the value of `key`, alone or as `dig -y` takes it. There its length
/// gives it away, however few capitals it happens to have.
fn secrets_as_key_names(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("key").filter_map(|(at, key)| {
        let value = text[at + key.len()..].trim_start().strip_prefix('=')?.trim_start();
        let value = value.strip_prefix(['"', '\''])?.split(['"', '\'']).next()?;
        let last = value.rsplit(':').next()?;
        (last.len() >= MIN_UNPADDED_LEN && last.chars().all(is_base64)).then_some(last)
    })
}

/// Letter case is ignored, since a key's name is shown in lower case.
pub(crate) fn hide(mut diagnostic: Diagnostic, secret: &str) -> Diagnostic {
    let secret = secret.to_ascii_lowercase();
    let Diagnostic { message, advice, text, .. } = &mut diagnostic;
    for shown in [message, advice].into_iter().chain(text) {
        let lowercase = shown.to_ascii_lowercase();
        for (at, _) in lowercase.rmatch_indices(&secret) {
            shown.replace_range(at..at + secret.len(), HIDDEN);
        }
        // A message may quote only the start of a long word.
        let start = secret.get(..MIN_PADDED_LEN);
        if let Some(at) = start.and_then(|start| shown.to_ascii_lowercase().find(start)) {
            let len = shown[at..].find(|c| !is_base64(c)).unwrap_or(shown.len() - at);
            shown.replace_range(at..at + len, HIDDEN);
        }
    }
    diagnostic
}

/// Where a secret stands as the value of a key that takes none. Such a config might load, and the
/// value would then reach the log as a file's name.
pub(crate) fn find_misplaced_secret(text: &str) -> Option<usize> {
    let padded = text.match_indices('=').filter_map(|(at, _)| {
        text[at + 1..].starts_with(['"', '\'']).then_some(())?;
        let before = text[..at].trim_end_matches(is_base64);
        let key = before.strip_suffix(['"', '\''])?.trim_end_matches(['"', '\'', ' ', '\t']);
        let key = key.strip_suffix('=')?.trim_end_matches(['"', '\'', ' ', '\t']);
        // A key's name and a server's are free text, and some operators make them random.
        let is_expected = ["secret", "key", "identity", "nsid"].iter().any(|it| key.ends_with(it));
        (!is_expected && is_padded_base64(&text[before.len()..=at])).then_some(at)
    });
    let marked = ["PRIVATE KEY-----", "pin-value="].map(|mark| text.match_indices(mark));
    let is_comment = |at: usize| text[..at].rsplit('\n').next().is_some_and(|it| it.contains('#'));
    padded.chain(marked.into_iter().flatten().map(|(at, _)| at)).find(|&at| !is_comment(at))
}

fn looks_like_secret(word: &str) -> bool {
    // Base64 is two fifths capitals and two fifths small letters. Names and paths have few capitals.
    let is_common = |kind: fn(&u8) -> bool| word.bytes().filter(kind).count() * 5 >= word.len();
    let is_mixed = is_common(u8::is_ascii_uppercase) && is_common(u8::is_ascii_lowercase);
    is_padded_base64(word)
        || (word.len() >= MIN_MIXED_LEN && is_mixed)
        || (word.len() >= MIN_HEX_LEN && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn is_padded_base64(word: &str) -> bool {
    word.len() >= MIN_PADDED_LEN
        && word.ends_with('=')
        && data_encoding::BASE64.decode(word.as_bytes()).is_ok()
}

fn is_base64(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '+' | '/' | '=')
}
