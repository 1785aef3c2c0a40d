//! A zone and its settings in PowerDNS's JSON.

use std::net::SocketAddr;

use config::Address;
use dnssec::{Denial, Nsec3Chain};
use serde::{Deserialize, Serialize};
use wire::{Name, NameBuf};
use zone_manager::api_metadata::{PRIMARY_KEY, RECTIFY, SERIAL_POLICY, TRANSFER_KEYS};
use zone_manager::{
    ApiDenial, ApiSigning, ApiZone, HostedZone, ZoneError, ZoneKind, ZoneManager, ZoneState,
};

use super::rrset_json::quoted;
use super::zone_id;

pub(super) const SERVER: &str = "/api/v1/servers/localhost";
const KINDS: [(&str, ZoneKind); 7] = [
    ("Native", ZoneKind::Native),
    ("Master", ZoneKind::Primary),
    ("Slave", ZoneKind::Secondary),
    ("Producer", ZoneKind::Producer),
    ("Consumer", ZoneKind::Consumer),
    ("Primary", ZoneKind::Primary),
    ("Secondary", ZoneKind::Secondary),
];

/// What is absent or null stays as it is.
#[derive(Deserialize)]
pub(super) struct SettingsRequest {
    kind: Option<String>,
    masters: Option<Vec<String>>,
    account: Option<String>,
    catalog: Option<String>,
    pub(super) dnssec: Option<bool>,
    pub(super) nsec3param: Option<String>,
    nsec3narrow: Option<bool>,
    presigned: Option<bool>,
    soa_edit: Option<String>,
    soa_edit_api: Option<String>,
    api_rectify: Option<bool>,
    master_tsig_key_ids: Option<Vec<String>>,
    slave_tsig_key_ids: Option<Vec<String>>,
}

/// A line of the list of zones.
#[derive(Serialize)]
pub(super) struct ZoneSummary<'a> {
    account: &'a str,
    catalog: String,
    dnssec: bool,
    edited_serial: u32,
    id: String,
    kind: &'static str,
    last_check: u64,
    masters: Vec<String>,
    name: &'a Name,
    notified_serial: u32,
    serial: u32,
    url: String,
}

#[derive(Serialize)]
pub(super) struct ZoneReply<'a> {
    #[serde(flatten)]
    summary: ZoneSummary<'a>,
    api_rectify: bool,
    master_tsig_key_ids: Vec<String>,
    nsec3narrow: bool,
    nsec3param: String,
    presigned: bool,
    slave_tsig_key_ids: Vec<String>,
    soa_edit: &'static str,
    soa_edit_api: &'a str,
    state: Option<ZoneState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

impl SettingsRequest {
    /// `present` is absent for a new zone.
    pub(super) fn apply_to(
        self,
        zone: &mut ApiZone,
        present: Option<&HostedZone>,
    ) -> Result<(), ZoneError> {
        let refuse = |field: &str, value: &str, advice: &str| {
            Err(ZoneError::refused(format!("`{field}` cannot be `{}`", quoted(value)), advice))
        };
        if self.nsec3narrow == Some(true) {
            return refuse(
                "nsec3narrow",
                "true",
                r#"the pattern's denial = "compact" hides names as well"#,
            );
        } else if self.presigned == Some(true)
            && !present.is_some_and(HostedZone::is_signed_elsewhere)
        {
            return refuse(
                "presigned",
                "true",
                "a secondary serves its primary's signatures by itself",
            );
        } else if let Some(value) = self.soa_edit.filter(|it| !it.is_empty()) {
            return refuse("soa_edit", &value, "each new signature raises the serial already");
        }
        if let Some(text) = self.kind.filter(|it| !it.is_empty()) {
            let Some((_, kind)) = KINDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text))
            else {
                return refuse("kind", &text, "give Native, Master, Slave, Producer or Consumer");
            };
            zone.kind = *kind;
        }
        if let Some(masters) = self.masters {
            let address = |text: &String| {
                text.trim().parse().map(|it: Address| it.or_port(Address::DNS_PORT))
            };
            let addresses = masters.iter().map(address).collect::<Result<_, _>>();
            zone.primaries =
                addresses.map_err(|why| ZoneError::refused(format!("in `masters`, {why}"), ""))?;
        }
        zone.account = self.account.unwrap_or_else(|| zone.account.clone());
        match self.catalog.as_deref().map(|text| (text, text.parse::<NameBuf>())) {
            Some(("", _)) => zone.catalog = None,
            Some((_, Ok(name))) => zone.catalog = Some(name),
            Some((text, Err(error))) => return refuse("catalog", text, &error.to_string()),
            None => {}
        }
        if self.dnssec == Some(false) && present.is_some_and(HostedZone::is_signed_elsewhere) {
            return refuse("dnssec", "false", "the zone's primary signs it");
        }
        // A client may send back what it has read, and a secondary reads as signed if its primary signs.
        match self
            .dnssec
            .filter(|&wanted| present.is_none_or(|it| !it.is_signed_elsewhere() || !wanted))
        {
            Some(true) if zone.signing == ApiSigning::Off => zone.signing = ApiSigning::Policy,
            Some(false) => zone.signing = ApiSigning::Off,
            _ => {}
        }
        match self
            .nsec3param
            .filter(|it| *it != present.map(nsec3param).unwrap_or_default())
            .as_deref()
        {
            Some("") => zone.denial = ApiDenial::Nsec,
            Some(text) => match Nsec3Chain::read(text) {
                Some(chain) => zone.denial = ApiDenial::Nsec3(chain),
                None => return refuse("nsec3param", text, "give four fields, such as `1 0 0 -`"),
            },
            None => {}
        }
        let mut set = |kind: &str, values: Option<Vec<String>>| {
            zone.metadata.extend(values.map(|it| (kind.into(), it)))
        };
        set(
            SERIAL_POLICY,
            self.soa_edit_api.map(|it| Vec::from_iter((!it.is_empty()).then_some(it))),
        );
        set(RECTIFY, self.api_rectify.map(|it| vec![u8::from(it).to_string()]));
        for (kind, ids) in
            [(TRANSFER_KEYS, self.master_tsig_key_ids), (PRIMARY_KEY, self.slave_tsig_key_ids)]
        {
            let ids = ids.filter(|ids| present.is_none_or(|zone| *ids != key_ids(zone, kind)));
            let name = |id: String| zone_id::decode(&id).map_or(id, |name| name.to_string());
            set(kind, ids.map(|ids| ids.into_iter().map(name).collect()));
        }
        Ok(())
    }
}

impl<'a> From<&'a HostedZone> for ZoneSummary<'a> {
    fn from(zone: &'a HostedZone) -> Self {
        let (id, serial) = (zone_id::encode(&zone.apex), zone.serial().map_or(0, |it| it.0));
        let masters = match zone.api() {
            Some(api) => api.primaries.iter().map(address_text).collect(),
            None => zone.settings.primaries.iter().map(|it| address_text(&it.address)).collect(),
        };
        Self {
            account: zone.account(),
            catalog: zone
                .api()
                .and_then(|it| Some(it.catalog.as_ref()?.to_string()))
                .unwrap_or_default(),
            dnssec: zone.version().is_some_and(|it| it.is_signed()) || zone.is_signed_here(),
            edited_serial: serial,
            url: format!("{SERVER}/zones/{id}"),
            id,
            kind: KINDS.iter().find(|(_, kind)| *kind == zone.kind()).map_or("", |(name, _)| name),
            last_check: zone.refreshed_at().unwrap_or(0),
            masters,
            name: &zone.apex,
            notified_serial: if zone.settings.notify.is_empty() { 0 } else { serial },
            serial,
        }
    }
}

impl ZoneSummary<'_> {
    pub(super) fn to_json(&self) -> Vec<u8> {
        /// So that a usual line never has to grow.
        const ROOM: usize = 320;
        let mut json = Vec::with_capacity(ROOM);
        serde_json::to_writer(&mut json, self).expect("a Vec has room");
        json
    }
}

impl<'a> ZoneReply<'a> {
    pub(super) fn of(zone: &'a HostedZone, zones: &ZoneManager) -> Self {
        let first = |kind| values(zone, kind).first().map_or("", String::as_str);
        let (state, problem) = zones.state_of(&zone.apex).unzip();
        Self {
            summary: zone.into(),
            api_rectify: first(RECTIFY) == "1",
            master_tsig_key_ids: key_ids(zone, TRANSFER_KEYS),
            nsec3narrow: false,
            nsec3param: nsec3param(zone),
            presigned: zone.is_signed_elsewhere(),
            slave_tsig_key_ids: key_ids(zone, PRIMARY_KEY),
            soa_edit: "",
            soa_edit_api: first(SERIAL_POLICY),
            state,
            problem: problem.flatten(),
        }
    }
}

pub(super) fn values<'a>(zone: &'a HostedZone, kind: &str) -> &'a [String] {
    zone.api().and_then(|it| it.metadata.get(kind)).map_or(&[], Vec::as_slice)
}

fn key_ids(zone: &HostedZone, kind: &str) -> Vec<String> {
    values(zone, kind)
        .iter()
        .flat_map(|it| it.trim().parse())
        .map(|it: NameBuf| zone_id::encode(&it))
        .collect()
}

fn nsec3param(zone: &HostedZone) -> String {
    let table = zone
        .settings
        .dnssec
        .as_ref()
        .filter(|it| matches!(it.denial, Denial::Nsec3 | Denial::Nsec3OptOut));
    let chain = match (table, zone.api().map(|it| &it.denial)) {
        (Some(it), _) => Nsec3Chain {
            opts_out: it.denial == Denial::Nsec3OptOut,
            iterations: it.iterations,
            salt: it.salt.0.clone(),
        },
        (None, Some(ApiDenial::Nsec3(chain))) => chain.clone(),
        _ => return String::new(),
    };
    format!(
        "1 {} {} {}",
        u8::from(chain.opts_out),
        chain.iterations,
        chain.salt_text().to_lowercase()
    )
}

fn address_text(address: &SocketAddr) -> String {
    if address.port() == Address::DNS_PORT { address.ip().to_string() } else { address.to_string() }
}
