//! Turns entries into records. It opens no file, so that any thread can run one on any part.

use std::collections::HashSet;
use std::sync::Arc;

use wire::{Name, NameArray, NameBuf, NameError, Record, RecordRef, Rtype};
use zone::{Batch, Finding, Findings, Place, Severity};

use crate::fault::Fault;
use crate::final_dot::DotlessNames;
use crate::lexer::{Lexed, Lexer, Token};
use crate::name::{self, ignores_origin};
use crate::rdata::{self, Buffers, period};
use crate::{characters, slips};

/// RFC 2181 §8.
const MAX_TTL: u32 = i32::MAX as u32;

/// Windows DNS's own types, which tell it to ask a WINS server for names that the zone lacks.
const WINS_TYPES: [&str; 4] = ["WINS", "WINSR", "WINS-R", "NBSTAT"];

pub(crate) trait Sink: Default + Send {
    fn push(&mut self, record: RecordRef<'_>, place: Place);
}

impl Sink for Batch {
    #[inline]
    fn push(&mut self, record: RecordRef<'_>, place: Place) {
        Batch::push(self, record, place);
    }
}

impl Sink for Vec<(Record, Place)> {
    fn push(&mut self, record: RecordRef<'_>, place: Place) {
        Vec::push(self, (record.to_record(), place));
    }
}

/// What earlier entries leave to later ones.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) scope: Scope,
    pub(crate) apex: NameArray,
    pub(crate) apex_is: Apex,
    pub(crate) default_ttl: Option<u32>,
    pub(crate) last_ttl: Option<u32>,
    /// See [`crate::Options::is_transferred`].
    pub(crate) is_transferred: bool,
    /// The names that mended owners brought errors to. See [`Notes::has_mended_owner`].
    pub(crate) conflicts: Option<Arc<HashSet<NameBuf>>>,
}

/// The part of the context that an included file cannot change (RFC 1035 §5.1).
#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// The apex, unless an `$ORIGIN` said otherwise.
    pub(crate) origin: Option<NameArray>,
    /// Whether the text alone gives the origin, whatever the apex is.
    pub(crate) origin_is_stated: bool,
    pub(crate) owner: Option<NameArray>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Apex {
    /// Until an SOA confirms or replaces it.
    Guessed,
    Given,
    FromSoa,
    /// The text is no whole zone, and an SOA may stand anywhere.
    Irrelevant,
}

impl Context {
    pub(crate) fn new(apex: &Name, apex_is: Apex) -> Self {
        let scope = Scope::default();
        Self {
            scope,
            apex: apex.into(),
            apex_is,
            default_ttl: None,
            last_ttl: None,
            is_transferred: false,
            conflicts: None,
        }
    }

    #[inline]
    pub(crate) fn origin(&self) -> &Name {
        self.scope.origin.as_ref().unwrap_or(&self.apex)
    }
}

/// What a parser has found, apart from the records.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) findings: Findings,
    pub(crate) dotless_names: DotlessNames,
    /// The size of the records in a message without compression.
    pub(crate) size: u64,
    pub(crate) has_soa: bool,
    pub(crate) has_directive: bool,
    /// Counts the entries that look like zone text but gave no record: directives and bad records.
    pub(crate) other_entries: u64,
    /// Whether anything was read relative to an apex that was only guessed.
    pub(crate) used_guess: bool,
    /// Whether a record got another owner than RFC 1035 gives it, since a last label `@` was taken
    /// for the origin, or a no-break space for a blank.
    pub(crate) has_mended_owner: bool,
    /// Whether nothing more is to be read.
    pub(crate) is_stopped: bool,
}

/// Why [`Parser::run`] returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    /// It came to its end, or needs more text, or has stopped.
    Done,
    /// The lexer holds an entry for the reader to carry out.
    Include,
    Generate,
}

pub(crate) struct Parser<S> {
    pub(crate) context: Context,
    pub(crate) file: u32,
    pub(crate) max_size: u64,
    pub(crate) sink: S,
    pub(crate) notes: Notes,
    /// Whether a record has stated a TTL, and whether one needed `last_ttl` before that.
    pub(crate) stated_ttl: bool,
    pub(crate) inherited_ttl: bool,
    /// The text that gave the current owner, if reading it again would change nothing.
    pub(crate) owner_text: Vec<u8>,
    buffers: Buffers,
}

impl<S: Sink> Parser<S> {
    pub(crate) fn new(context: Context, file: u32, max_size: u64) -> Self {
        let (sink, notes, buffers) = Default::default();
        Self {
            context,
            file,
            max_size,
            sink,
            notes,
            stated_ttl: false,
            inherited_ttl: false,
            owner_text: Vec::new(),
            buffers,
        }
    }

    /// Parses the entries that start before the offset `until`.
    pub(crate) fn run(&mut self, lexer: &mut Lexer<'_>, until: usize) -> Pause {
        // The reader may have changed the context since the last run.
        self.owner_text.clear();
        while lexer.position.offset < until && !self.notes.is_stopped {
            let result = match (lexer.advance(), &lexer.tokens[..]) {
                (Lexed::Incomplete, _) => break,
                (Lexed::Endless(fault), _) => Err(self.stop(fault)),
                (Lexed::Bad(fault), tokens) => {
                    self.notes.has_soa |= tokens.iter().take(4).any(|token| token.is("SOA"));
                    Err(fault)
                }
                (Lexed::Entry { is_indented }, tokens) => self.entry(is_indented, tokens),
                (Lexed::NotAscii { is_indented }, _) => self.pasted_entry(is_indented, lexer),
            };
            match result {
                Ok(None) => {}
                Ok(Some(pause)) => return pause,
                Err(fault) => self.refuse_entry(fault, &lexer.tokens),
            }
        }
        Pause::Done
    }

    #[inline(always)]
    fn entry(&mut self, is_indented: bool, tokens: &[Token<'_>]) -> Result<Option<Pause>, Fault> {
        match tokens {
            [] => {}
            _ if is_indented => self.record(None, tokens)?,
            [first, rest @ ..] if first.text.starts_with(b"$") && !first.is_quoted => {
                return self.directive(first, rest);
            }
            [owner, rest @ ..] => self.record(Some(owner), rest)?,
        }
        Ok(None)
    }

    /// Reads an entry with bytes beyond ASCII. Its no-break spaces and their kin are blanks, unless
    /// the entry is valid only with them as data, which is how RFC 1035 reads them.
    #[cold]
    fn pasted_entry(
        &mut self,
        is_indented: bool,
        lexer: &mut Lexer<'_>,
    ) -> Result<Option<Pause>, Fault> {
        let (words, starts_with_blank) = characters::split_at_blanks(&lexer.tokens);
        if !is_indented
            && let ([written, ..], [word, ..]) = (&lexer.tokens[..], &words[..])
            && (starts_with_blank || word.text != written.text)
            && !self.may_mend_owner(written, (!starts_with_blank).then_some(word.text))
        {
            return self.entry(false, &lexer.tokens);
        }
        let written = std::mem::replace(&mut lexer.tokens, words);
        let (context, earlier) = (self.context.clone(), std::mem::take(&mut self.notes.findings));
        let mut result = self.entry(is_indented || starts_with_blank, &lexer.tokens);
        let is_split = !written.iter().map(|it| it.text).eq(lexer.tokens.iter().map(|it| it.text));
        if result.is_err() && is_split && !self.notes.is_stopped {
            let after_failure = std::mem::replace(&mut self.context, context);
            self.notes.findings = Findings::default();
            self.owner_text.clear();
            match self.entry(is_indented, &written) {
                Ok(pause) => (result, lexer.tokens) = (Ok(pause), written),
                Err(_) => {
                    (self.context, self.notes.findings) = (after_failure, Findings::default())
                }
            }
            self.owner_text.clear();
        }
        let found = std::mem::replace(&mut self.notes.findings, earlier);
        self.notes.findings.append(found);

        let mut doubts = characters::doubts(&lexer.tokens);
        let pause = result.map_err(|fault| match doubts.next() {
            Some((_, (cause, advice))) => fault.caused_by(&cause, advice),
            None => fault,
        })?;
        doubts.for_each(|(line, (message, advice))| self.warn(line, message, advice));
        Ok(pause)
    }

    /// Whether the owner `written` may be read as `mended`, or as the current owner if that is `None`.
    #[cold]
    fn may_mend_owner(&mut self, written: &Token<'_>, mended: Option<&[u8]>) -> bool {
        self.notes.has_mended_owner = true;
        let Some(conflicts) = &self.context.conflicts else { return true };
        let origin = self.context.origin();
        let owner = match mended.map(|text| name::before_origin_label(text).unwrap_or(text)) {
            None => self.context.scope.owner.clone(),
            Some([]) => Some(origin.into()),
            Some(text) => NameArray::from_text(text, origin).ok(),
        };
        let Some(owner) = owner.filter(|owner| conflicts.contains::<Name>(owner)) else {
            return true;
        };
        let message = format!(
            "the owner {} is read as written, since the record conflicts with others at `{owner}`",
            written.shown()
        );
        let advice = "no query for that name finds the record; remove it, or those others";
        self.warn(written.line, message, advice);
        false
    }

    #[cold]
    fn refuse_entry(&mut self, fault: Fault, tokens: &[Token<'_>]) {
        // `key` starts a TSIG key of BIND's, and so is no sign of a record.
        let is_sign = |token: &Token<'_>| {
            token.is("IN") || Rtype::from_text(token.text).is_some_and(|it| it != Rtype::KEY)
        };
        let is_directive = tokens.first().is_some_and(|first| {
            matches!(first.text, [b'$', name @ ..] if name.iter().all(u8::is_ascii_alphabetic))
        });
        self.notes.other_entries += u64::from(is_directive || tokens.iter().take(4).any(is_sign));
        match tokens.first().and_then(|first| Some((first.line, slips::comment_mark(first)?))) {
            Some((line, mark)) if !self.notes.is_stopped => {
                let message = format!("`{mark}` starts no comment, and the line is no record");
                self.report(Fault::new(line, message, slips::COMMENT_ADVICE));
            }
            _ => self.report(fault),
        }
    }

    #[cold]
    fn warn(&mut self, line: u32, message: impl Into<String>, advice: impl Into<String>) {
        self.notes.findings.push(Finding::warning(
            Place { file: self.file, line },
            message,
            advice,
        ));
    }

    pub(crate) fn report(&mut self, fault: Fault) {
        let finding = fault.in_file(self.file);
        let place = finding.place;
        self.notes.findings.push(finding);
        if self.notes.findings.count(Severity::Error) + 1 == Findings::CAP {
            let advice = "mend the errors above; the text after this line was not read";
            self.notes.findings.push(Finding::error(place, "too many errors", advice));
            self.notes.is_stopped = true;
        }
    }

    /// Makes `fault` the last one.
    pub(crate) fn stop(&mut self, fault: Fault) -> Fault {
        self.notes.is_stopped = true;
        fault
    }

    fn directive(
        &mut self,
        name: &Token<'_>,
        arguments: &[Token<'_>],
    ) -> Result<Option<Pause>, Fault> {
        match arguments {
            _ if name.is("$INCLUDE") => return Ok(Some(Pause::Include)),
            _ if name.is("$GENERATE") => return Ok(Some(Pause::Generate)),
            [origin] if name.is("$ORIGIN") => self.set_origin(origin)?,
            [ttl] if name.is("$TTL") => self.context.default_ttl = Some(self.ttl(ttl)?),
            // BIND notes in its own dumps when they were made.
            [_] if name.is("$DATE") => {}
            _ if name.is("$ORIGIN") || name.is("$TTL") => {
                let message = format!("{} takes one value", name.shown());
                let advice = "write `$ORIGIN example.org.` or `$TTL 1h`; a comment starts with `;`";
                return Err(Fault::new(name.line, message, advice));
            }
            _ => {
                let message = format!("{} is not a directive", name.shown());
                let advice =
                    "there are $ORIGIN, $TTL, $INCLUDE and $GENERATE; in a name, write `\\$`";
                return Err(Fault::new(name.line, message, advice));
            }
        }
        self.notes.has_directive = true;
        self.notes.other_entries += 1;
        Ok(None)
    }

    pub(crate) fn set_origin(&mut self, token: &Token<'_>) -> Result<(), Fault> {
        self.owner_text.clear();
        let (origin, out) = (self.context.origin(), &mut self.buffers.rdata);
        out.clear();
        let place = Place { file: self.file, line: token.line };
        let name = name::append(token.text, origin, out, place, &mut self.notes.findings)
            .map_err(|cause| invalid_name(token, "origin", cause))?;
        self.context.scope.origin = Some(name.into());
        self.context.scope.origin_is_stated |= ignores_origin(token.text);
        self.note_guess();
        Ok(())
    }

    #[inline]
    fn note_guess(&mut self) {
        self.notes.used_guess |=
            self.context.apex_is == Apex::Guessed && !self.context.scope.origin_is_stated;
    }

    /// Parses `[TTL] [class] type data`, where the TTL and the class may swap places.
    pub(crate) fn record(
        &mut self,
        owner: Option<&Token<'_>>,
        tokens: &[Token<'_>],
    ) -> Result<(), Fault> {
        let line = owner.or(tokens.first()).map_or(0, |token| token.line);
        let head = self.head(line, owner.is_some(), tokens);
        let is_soa = matches!(head, Ok(Some((_, Rtype::SOA, _))));
        self.notes.has_soa |=
            is_soa || (head.is_err() && tokens.iter().take(4).any(|token| token.is("SOA")));
        if let Some(token) = owner {
            if is_soa && self.is_apex_without_dot(token) {
                self.owner_text.clear();
                self.context.scope.owner = Some(self.context.origin().into());
            } else {
                self.set_owner(token)?;
            }
        }
        let Some((stated_ttl, rtype, data)) = head? else { return Ok(()) };
        if self.context.scope.owner.is_none() {
            self.context.scope.owner = Some(self.context.apex.clone());
            return Err(no_owner(line));
        }
        if is_soa {
            self.decide_apex(line, owner)?;
            self.check_mailbox(data);
        }
        self.note_guess();

        let place = Place { file: self.file, line };
        rdata::parse(rtype, data, &self.context, place, &mut self.buffers, &mut self.notes)?;
        let ttl = match stated_ttl {
            Some(ttl) => ttl,
            None => self.implied_ttl(line, rtype)?,
        };
        let owner = self.context.scope.owner.as_deref().unwrap_or(Name::ROOT);
        let record = RecordRef { owner, rtype, ttl, rdata: &self.buffers.rdata };
        self.notes.size += record.wire_len() as u64;
        if self.notes.size > self.max_size {
            return Err(self.stop(too_large(line, self.max_size)));
        }
        self.sink.push(record, place);
        Ok(())
    }

    /// The TTL, the type and the data's tokens, or nothing for a line that holds no record.
    #[inline]
    fn head<'t, 'a>(
        &mut self,
        line: u32,
        has_owner: bool,
        mut tokens: &'t [Token<'a>],
    ) -> Result<Option<Head<'t, 'a>>, Fault> {
        let (mut ttl, mut has_class) = (None, false);
        while let [token, rest @ ..] = tokens {
            if ttl.is_none() && token.text.first().is_some_and(u8::is_ascii_digit) {
                ttl = Some(self.ttl(token)?);
            } else if !has_class && (token.is("IN") || token.is("CLASS1")) {
                has_class = true;
            } else {
                return match Rtype::from_text(token.text).filter(|_| !token.is_quoted) {
                    Some(rtype) if !rtype.is_meta() => {
                        self.context.last_ttl = ttl.or(self.context.last_ttl);
                        self.stated_ttl |= ttl.is_some();
                        Ok(Some((ttl, rtype, rest)))
                    }
                    // `dig` prints the signatures of a transfer among its records.
                    Some(Rtype::ANY) if rest.first().is_some_and(|next| next.is("TSIG")) => {
                        Ok(None)
                    }
                    None if is_age_stamp(token) => {
                        tokens = rest;
                        continue;
                    }
                    None if WINS_TYPES.iter().any(|name| token.is(name)) => {
                        let message = format!("the {} record is left out", token.shown());
                        let advice = "only Windows DNS looks names up in WINS; remove the line";
                        self.warn(line, message, advice);
                        Ok(None)
                    }
                    _ => Err(not_a_type(token, has_class, !has_owner && ttl.is_none())),
                };
            }
            tokens = rest;
        }
        Err(Fault::new(line, "the record has no type", "a record reads `name TTL IN type data`"))
    }

    #[inline]
    fn set_owner(&mut self, token: &Token<'_>) -> Result<(), Fault> {
        if !token.text.is_empty() && token.text == self.owner_text {
            return Ok(());
        }
        self.owner_text.clear();
        let warnings = self.notes.findings.count(Severity::Warning);
        if let Some(mark) = slips::comment_mark(token) {
            self.warn_of_comment_mark(mark, token);
        }
        let ends_in_origin = name::ends_in_at(token.text)
            && (token.text == b"@" || self.may_mend_owner(token, Some(token.text)));
        let (origin, out) = (self.context.origin(), &mut self.buffers.rdata);
        out.clear();
        let (place, findings) =
            (Place { file: self.file, line: token.line }, &mut self.notes.findings);
        let name = match ends_in_origin {
            true => name::append(token.text, origin, out, place, findings),
            false => name::append_as_written(token.text, origin, out, place, findings),
        };
        let owner = self.context.scope.owner.get_or_insert_with(|| Name::ROOT.into());
        // Any owner will do to find the errors of the indented lines that follow.
        owner.set(name.as_deref().unwrap_or(&self.context.apex));
        if name.is_ok() && self.notes.findings.count(Severity::Warning) == warnings {
            self.owner_text.extend_from_slice(token.text);
        }
        name.map(drop).map_err(|cause| invalid_name(token, "owner", cause))
    }

    #[cold]
    fn warn_of_comment_mark(&mut self, mark: &str, owner: &Token<'_>) {
        let message =
            format!("`{mark}` starts no comment, so {} is read as an owner", owner.shown());
        self.warn(owner.line, message, slips::COMMENT_ADVICE);
    }

    #[cold]
    fn check_mailbox(&mut self, soa: &[Token<'_>]) {
        if let [_, mailbox, ..] = soa
            && !self.context.is_transferred
            && let Some((message, advice)) = slips::mail_address(mailbox)
        {
            self.warn(mailbox.line, message, advice);
        }
    }

    /// Some providers export the SOA's owner without its final dot. It can only mean the apex.
    fn is_apex_without_dot(&mut self, token: &Token<'_>) -> bool {
        let origin = self.context.origin();
        let whole = NameArray::from_text(token.text, Name::ROOT);
        let lacks_dot = whole.is_ok_and(|name| *name == *origin) && !token.text.ends_with(b".");
        if lacks_dot {
            let message = format!("the SOA's owner {} has no final dot", token.shown());
            let advice = format!("it is read as `{origin}`; add the dot");
            self.warn(token.line, message, advice);
        }
        lacks_dot
    }

    fn decide_apex(&mut self, line: u32, token: Option<&Token<'_>>) -> Result<(), Fault> {
        self.owner_text.clear();
        let context = &mut self.context;
        let Some(owner) = &context.scope.owner else { return Ok(()) };
        let is_absolute =
            context.scope.origin_is_stated || token.is_some_and(|token| ignores_origin(token.text));
        match context.apex_is {
            Apex::Guessed if is_absolute => {
                (context.apex, context.apex_is) = (owner.clone(), Apex::FromSoa);
            }
            Apex::Guessed => context.apex_is = Apex::Given,
            _ => {}
        }
        if *owner == context.apex || context.apex_is == Apex::Irrelevant {
            return Ok(());
        }
        let message = format!("the SOA is at `{owner}`, but the zone is `{}`", context.apex);
        let advice =
            "a zone has one SOA, at its apex; check the name, its final dot and the origin";
        Err(Fault::new(line, message, advice))
    }

    #[inline]
    fn ttl(&mut self, token: &Token<'_>) -> Result<u32, Fault> {
        let ttl = period(token.text).filter(|_| !token.is_quoted).ok_or_else(|| {
            let advice = "write seconds up to 2147483647, or units as in `1w2d3h4m5s`";
            Fault::new(token.line, format!("{} is not a valid TTL", token.shown()), advice)
        })?;
        Ok(self.limit_ttl(token.line, ttl))
    }

    #[inline]
    fn limit_ttl(&mut self, line: u32, ttl: u32) -> u32 {
        if ttl <= MAX_TTL || self.context.is_transferred {
            return ttl;
        }
        let message = format!("the TTL {ttl} is above {MAX_TTL}");
        self.warn(line, message, "it counts as 0 (RFC 2181 §8)");
        0
    }

    /// `$TTL` (RFC 2308 §4), else the last TTL stated (RFC 1035 §5.1), else the SOA's MINIMUM.
    #[inline]
    fn implied_ttl(&mut self, line: u32, rtype: Rtype) -> Result<u32, Fault> {
        if let Some(ttl) = self.context.default_ttl {
            return Ok(ttl);
        }
        self.inherited_ttl |= !self.stated_ttl;
        match (self.context.last_ttl, rtype, self.buffers.rdata.last_chunk()) {
            (Some(ttl), ..) => Ok(ttl),
            (None, Rtype::SOA, Some(&minimum)) => {
                let ttl = self.limit_ttl(line, u32::from_be_bytes(minimum));
                Ok(*self.context.default_ttl.insert(ttl))
            }
            _ => {
                // One message is enough for all the records that follow.
                self.context.default_ttl = Some(0);
                Err(Fault::new(line, "the record has no TTL", "put a line like `$TTL 1h` above it"))
            }
        }
    }
}

type Head<'t, 'a> = (Option<u32>, Rtype, &'t [Token<'a>]);

#[cold]
fn invalid_name(token: &Token<'_>, role: &str, cause: NameError) -> Fault {
    Fault::new(token.line, format!("{} is not a valid {role}", token.shown()), cause.to_string())
}

/// Windows DNS notes when a dynamic record was last refreshed: `[AGE:3700001]`.
#[cold]
fn is_age_stamp(token: &Token<'_>) -> bool {
    let text = token.text.to_ascii_uppercase();
    let rest = text.strip_prefix(b"[AGE:").or(text.strip_prefix(b"[AGING:"));
    let hours = rest.and_then(|rest| rest.strip_suffix(b"]"));
    !token.is_quoted && hours.and_then(rdata::number::<u64>).is_some()
}

fn no_owner(line: u32) -> Fault {
    let advice =
        "an indented line takes the owner of the record above; start this one with a name or `@`";
    Fault::new(line, "the first record has no owner", advice)
}

fn too_large(line: u32, max_size: u64) -> Fault {
    let message = format!("the zone is larger than its limit of {max_size} bytes");
    Fault::new(line, message, "make it smaller, or raise `max-zone-size`")
}

fn not_a_type(token: &Token<'_>, has_class: bool, starts_indented_line: bool) -> Fault {
    let shown = token.shown();
    let is_class =
        ["CH", "CHAOS", "CS", "HS", "HESIOD", "NONE", "ANY"].iter().any(|class| token.is(class))
            || token.text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"CLASS"));
    let (message, advice) = if is_class && !has_class {
        (format!("the record has the class {shown}"), "only class IN is served")
    } else if Rtype::from_text(token.text).is_some_and(Rtype::is_meta) {
        (format!("{shown} is a type for messages"), "it cannot stand in a zone (RFC 6895 §3.1)")
    } else if starts_indented_line && !has_class {
        let advice = "an owner or a directive must start its line, with no space before it";
        (format!("{shown} is not a record type"), advice)
    } else {
        let advice =
            "a record reads `name TTL IN type data`; write a type with no name as `TYPE999`";
        (format!("{shown} is not a record type"), advice)
    };
    Fault::new(token.line, message, advice)
}
