//! OpenDNSSEC 2's signconf: the file in which its enforcer tells its signer what each key does.

use std::fs;
use std::os::unix::fs::MetadataExt;

use data_encoding::HEXLOWER_PERMISSIVE;
use diagnostic::Diagnostic;
use dnssec::{Algorithm, KeyMaterial, Nsec3Chain, Presence, Role, StateFile, Time, Timing};
use roxmltree::{Document, Node};
use wire::NameBuf;

use super::{Request, SignerState, key_error, read_text, share_work};

/// A signconf nests six deep. The parser takes stack for each level.
const MAX_TAGS: usize = 4000;

struct SignconfKey {
    locator: String,
    flags: u16,
    algorithm: Algorithm,
    is_published: bool,
    signs_keys: bool,
    signs_data: bool,
}

/// An element, whose errors name its line.
#[derive(Clone, Copy)]
struct Element<'a>(Node<'a, 'a>);

pub fn from_opendnssec(at: &Request<'_>) -> Result<SignerState, Diagnostic> {
    read(at).map_err(|error| error.in_file(at.path))
}

fn read(at: &Request<'_>) -> Result<SignerState, Diagnostic> {
    let advice = "give the zone's file in OpenDNSSEC's signconf folder";
    let text = read_text(at.path).map_err(|error| Diagnostic::error(error.message, advice))?;
    if text.matches('<').count() > MAX_TAGS {
        return Err(Diagnostic::error(format!("it has over {MAX_TAGS} tags"), advice));
    }
    let document = Document::parse(&text)
        .map_err(|error| Diagnostic::error(format!("it is not XML: {error}"), advice))?;
    let root = Element(document.root_element());
    let is_ours = |zone: &Element<'_>| {
        let name = zone.0.attribute("name").and_then(|name| name.parse::<NameBuf>().ok());
        name.as_deref() == Some(at.zone) && root.0.has_tag_name("SignerConfiguration")
    };
    let zone = root.all("Zone").find(is_ours);
    let zone = zone
        .ok_or_else(|| Diagnostic::error(format!("it is no signconf of `{}`", at.zone), advice))?;
    if zone.find("Passthrough").is_some() {
        let advice = "serve it without a `dnssec` table";
        return Err(Diagnostic::error("OpenDNSSEC passes the zone through unsigned", advice));
    }
    let (signatures, keys) = (zone.get("Signatures")?, zone.get("Keys")?);
    let seconds = |it: Option<Element<'_>>| it.map(|it| it.parse(parse_duration)).transpose();
    let lifetime = seconds(signatures.get("Validity")?.find("Default"))?;
    let mut state = SignerState {
        nsec3: Some(zone.get("Denial")?.find("NSEC3").map(read_nsec3).transpose()?),
        dnskey_ttl: seconds(keys.find("TTL"))?,
        longest_ttl: seconds(signatures.find("MaxZoneTTL"))?,
        signature_lifetime: lifetime,
        signature_refresh: seconds(signatures.find("Refresh"))?
            .filter(|&it| it > 0 && Some(it) < lifetime),
        ..SignerState::default()
    };
    let mut keys = keys.all("Key").map(SignconfKey::read).collect::<Result<Vec<_>, _>>()?;
    if let Some(key) = keys.iter().rfind(|key| key.is_entry_point()).filter(|key| !key.is_used()) {
        state.warnings.push(Diagnostic::warning(
            format!("the newest KSK, {}, is not published, and is not imported", key.locator),
            "if the parent has been given its DS, have that removed",
        ));
    }
    keys.retain(SignconfKey::is_used);
    // The enforcer lists keys in the order in which it gave them to the zone, and without times.
    let written = fs::metadata(at.path).map_or(at.now, |file| Time(file.mtime()).min(at.now));
    for (index, key) in keys.iter().enumerate() {
        let (role, later) = (key.role(&keys), &keys[index + 1..]);
        let states = key.states(&keys, index);
        let since = Some(written - later.len() as u32);
        let has_stopped = states.is_superseded && !key.signs_keys && !key.signs_data;
        let has_begun = has_stopped || key.signs_data || role == Role::Ksk;
        let timing = Timing {
            created: since,
            publish: since,
            activate: since.filter(|_| has_begun),
            inactive: Some(written).filter(|_| has_stopped),
            ..Timing::default()
        };
        if states.is_superseded && !key.is_published {
            continue;
        }
        let id = HEXLOWER_PERMISSIVE.decode(key.locator.as_bytes()).unwrap_or_default();
        let material = KeyMaterial::in_token(key.algorithm, &id, at.tokens)
            .map_err(|problem| key_error(&key.locator, &problem))?;
        state.keys.push(material.into_key(at.zone, key.flags, (role, timing, states), at.tokens));
    }
    Ok(state)
}

fn read_nsec3(nsec3: Element<'_>) -> Result<Nsec3Chain, Diagnostic> {
    let hash = nsec3.get("Hash")?;
    let [algorithm, iterations, salt] =
        ["Algorithm", "Iterations", "Salt"].map(|name| hash.get(name).map(Element::text));
    let salt = Some(salt?).filter(|salt| !salt.is_empty()).unwrap_or("-");
    let flags = u8::from(nsec3.find("OptOut").is_some());
    let fields = format!("{} {flags} {} {salt}", algorithm?, iterations?);
    hash.parse(|_| Nsec3Chain::read(&fields))
}

impl SignconfKey {
    fn read(key: Element<'_>) -> Result<Self, Diagnostic> {
        let is_hex =
            |id: &&str| !id.is_empty() && HEXLOWER_PERMISSIVE.decode(id.as_bytes()).is_ok();
        let has = |name| key.find(name).is_some();
        Ok(Self {
            locator: key
                .get("Locator")?
                .parse(|text| Some(text).filter(is_hex).map(String::from))?,
            flags: key
                .get("Flags")?
                .parse(|it| it.parse().ok().filter(|it| matches!(it, 256 | 257)))?,
            algorithm: key.get("Algorithm")?.parse(|text| text.parse().ok().map(Algorithm))?,
            is_published: has("Publish"),
            signs_keys: has("KSK"),
            signs_data: has("ZSK"),
        })
    }

    fn is_used(&self) -> bool {
        self.is_published || self.signs_keys || self.signs_data
    }

    fn is_entry_point(&self) -> bool {
        self.flags & 1 != 0
    }

    /// A CSK that does not sign data yet, or any more, looks like a KSK.
    fn role(&self, all: &[Self]) -> Role {
        let has_zsk = all.iter().any(|it| !it.is_entry_point() && it.algorithm == self.algorithm);
        match self.is_entry_point() {
            false => Role::Zsk,
            true if self.signs_data || !has_zsk => Role::Csk,
            true => Role::Ksk,
        }
    }

    /// A signconf says what is served, and nothing of caches or the parent. So they may hold any
    /// key's signatures and DS, and may lack any key but the first that signs.
    fn states(&self, all: &[Self], index: usize) -> StateFile {
        use Presence::{Hidden, Omnipresent, Rumoured, Unretentive};
        let role = self.role(all);
        let is_like = |other: &&Self| share_work(other.role(all), role);
        let is_superseded = all[index + 1..].iter().any(|other| is_like(&other));
        let is_first = !all[..index].iter().any(|other| is_like(&other));
        let alike = || all.iter().filter(|other| other.algorithm == self.algorithm);
        let signs_alone = self.signs_data && alike().filter(|it| it.signs_data).count() == 1;
        let has_old_algorithm = all[..index].iter().any(|it| it.algorithm != self.algorithm);
        let dnskey = match self.is_published {
            false => Hidden,
            true if is_first || (signs_alone && !has_old_algorithm) => Omnipresent,
            true => Rumoured,
        };
        let served = |is_served| if is_served { Rumoured } else { Unretentive };
        StateFile {
            is_superseded,
            dnskey,
            key_signature: if role == Role::Zsk { Hidden } else { served(self.signs_keys) },
            data_signatures: if role == Role::Ksk { Hidden } else { served(self.signs_data) },
            // For a key that stays, `hidden` means only that nobody has seen its DS.
            ds: if is_superseded && role != Role::Zsk { Unretentive } else { Hidden },
            ..StateFile::default()
        }
    }
}

impl<'a> Element<'a> {
    fn all(self, name: &'a str) -> impl Iterator<Item = Self> {
        self.0.children().filter(move |node| node.has_tag_name(name)).map(Self)
    }

    fn find(self, name: &'a str) -> Option<Self> {
        self.all(name).next()
    }

    fn get(self, name: &'a str) -> Result<Self, Diagnostic> {
        self.find(name).ok_or_else(|| self.error(&format!("has no <{name}>")))
    }

    fn text(self) -> &'a str {
        self.0.text().unwrap_or_default().trim()
    }

    fn parse<T>(self, parse: impl Fn(&'a str) -> Option<T>) -> Result<T, Diagnostic> {
        parse(self.text()).ok_or_else(|| self.error("has a value that cannot be used"))
    }

    fn error(self, what: &str) -> Diagnostic {
        let line = self.0.document().text_pos_at(self.0.range().start).row;
        let advice = "have OpenDNSSEC write the file again, with `ods-enforcer signconf`";
        Diagnostic::error(format!("<{}> {what}", self.0.tag_name().name()), advice)
            .on_line(line, None)
    }
}

/// An ISO 8601 duration, in which OpenDNSSEC counts 31 days to a month and 365 to a year.
fn parse_duration(text: &str) -> Option<u32> {
    let span: jiff::Span = text.parse().ok()?;
    let days = i64::from(span.get_years()) * 365
        + i64::from(span.get_months()) * 31
        + i64::from(span.get_weeks()) * 7
        + i64::from(span.get_days());
    let minutes = (days * 24 + i64::from(span.get_hours())) * 60 + span.get_minutes();
    (minutes * 60 + span.get_seconds()).try_into().ok()
}
