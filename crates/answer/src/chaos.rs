//! The server's identity and version, in class CH (RFC 4892).

use wire::{Class, Full, Header, Owner, Question, Rtype, Section, Writer};

use crate::Settings;

/// Writes the answer, or gives nothing for a question that is refused. Its name is in lower case.
pub(crate) fn answer(
    settings: &Settings,
    question: Question<'_>,
    writer: &mut Writer<'_>,
) -> Option<Result<(), Full>> {
    let text = match question.name.as_bytes() {
        b"\x02id\x06server\0" | b"\x08hostname\x04bind\0" => &settings.identity,
        b"\x07version\x06server\0" | b"\x07version\x04bind\0" => &settings.version,
        _ => return None,
    };
    let text =
        text.as_ref().filter(|_| matches!(question.qtype, Rtype::TXT | Rtype::ANY))?.as_bytes();
    let text = &text[..text.len().min(u8::MAX.into())];
    writer.header.flags |= Header::AA;
    let mut owner = Owner::in_question(question.name, question.name);
    Some(writer.raw_record(
        Section::Answer,
        &mut owner,
        (Rtype::TXT, Class::CH, 0),
        &[&[text.len() as u8], text],
    ))
}
