//! Seeded random requests, valid and invalid, among which no chosen difference is.

use data_encoding::BASE64;
use fastrand::Rng;
use serde_json::{Value, json};
use testkit::{ApiReply, rrset};

use super::views::{answer_lines, fields, fields_of_each, items, without_serial, zone_lines};
use super::{Pair, contents, new_zone, sorted, with};

const SEEDS: [u64; 3] = [1, 2, 3];
const STEPS: usize = 250;
const ZONES: [&str; 3] = ["example.org.", "sub.example.org.", "0/25.2.0.192.in-addr.arpa."];
const OWNERS: [&str; 8] = ["", "www.", "WWW.", "a.b.", "*.w.", "_s._tcp.", "cut.", "ns.cut."];
const ABSENT_OWNERS: [&str; 4] = ["b.", "x.w.", "x.cut.", "none."];
const METADATA: [(&str, [&str; 2]); 5] = [
    ("ALLOW-AXFR-FROM", ["192.0.2.0/24", "2001:db8::/32"]),
    ("ALSO-NOTIFY", ["127.0.0.1:1", "127.0.0.2:1"]),
    ("ALLOW-DNSUPDATE-FROM", ["192.0.2.1", "::1"]),
    ("X-NOTE", ["one", "two words"]),
    ("MISTYPED", ["1", "2"]),
];
/// On LMDB, PowerDNS cannot delete a key that it has changed.
const CHANGED_KEY: &str = "changed";

struct Run<'a> {
    pair: &'a Pair,
    rng: Rng,
    zone: &'static str,
    path: String,
}

/// `ZONECAST_SEED` tries another seed.
#[test]
#[ignore = "needs root and PowerDNS"]
fn random_requests_have_the_same_effect() {
    let pair = Pair::start();
    let given = std::env::var("ZONECAST_SEED").ok().map(|it| vec![it.parse().unwrap()]);
    for seed in given.unwrap_or(SEEDS.into()) {
        println!("seed {seed}");
        let mut run = Run { pair: &pair, rng: Rng::with_seed(seed), zone: "", path: String::new() };
        (0..STEPS).for_each(|_| run.step());
        for zone in ZONES {
            pair.agree("DELETE", &path_of(zone), &Value::Null);
        }
    }
}

impl Run<'_> {
    fn step(&mut self) {
        self.zone = self.pick(&ZONES);
        self.path = path_of(self.zone);
        match self.rng.u8(..40) {
            0 => self.change("DELETE", "", &Value::Null),
            1..=5 => self.create(),
            6..=7 => self.configure(),
            8..=10 => self.change_metadata(),
            11..=13 => self.change_tsig_key(),
            14..=16 => self.change_cryptokey(),
            17..=18 => self.search_and_export(),
            _ => self.patch(),
        }
        self.pair.compare(&self.path, zone_lines);
        self.ask();
    }

    fn change(&self, method: &str, tail: &str, body: &Value) {
        self.pair.agree(method, &format!("{}{tail}", self.path), body);
    }

    fn create(&mut self) {
        let more = self.pick(&[
            json!({}),
            json!({ "kind": "master", "account": "customer" }),
            json!({ "soa_edit_api": "INCREASE" }),
            json!({ "api_rectify": true, "name": self.zone.to_uppercase() }),
            json!({ "name": "no-final-dot" }),
            json!({ "name": "a blank." }),
        ]);
        self.pair.agree("POST", "zones", &with(new_zone(self.zone), &more));
        self.pair.compare("zones", |reply| {
            fields_of_each(reply, &["id", "name", "url", "kind", "account", "dnssec"])
        });
    }

    fn configure(&mut self) {
        let body = self.pick(&[
            json!({ "kind": "Master" }),
            json!({ "kind": "Native", "account": "other" }),
            json!({ "soa_edit_api": "EPOCH" }),
            json!({ "api_rectify": true }),
            json!({ "masters": ["no address"] }),
            json!({ "master_tsig_key_ids": ["absent."] }),
        ]);
        self.change("PUT", "", &body);
    }

    /// Each set has a name of its own, since PowerDNS checks a PATCH set by set.
    fn patch(&mut self) {
        let mut owners = OWNERS.to_vec();
        self.rng.shuffle(&mut owners);
        owners.truncate(self.rng.usize(1..=3));
        if owners.contains(&"www.") {
            owners.retain(|owner| *owner != "WWW.");
        }
        let sets = Vec::from_iter(owners.into_iter().map(|owner| self.set(owner)));
        self.change("PATCH", "", &json!({ "rrsets": sets }));
    }

    fn set(&mut self, owner: &str) -> Value {
        let section = if self.rng.u8(..25) == 0 { "invalid" } else { "equal" };
        // A wildcard NS has no defined meaning (RFC 4592 §4.2).
        let fits = |rtype: &str| !["NS", "DS"].contains(&rtype) || owner == "cut.";
        let samples = Vec::from_iter(contents().filter(|it| it.0 == section && fits(it.1)));
        let rtype = if owner == "cut." && section == "equal" && self.rng.bool() {
            "NS"
        } else {
            self.pick(&samples).1
        };
        let mut of_type = Vec::from_iter(samples.iter().filter(|it| it.1 == rtype).map(|it| it.2));
        self.rng.shuffle(&mut of_type);
        of_type.truncate(self.rng.usize(1..=if rtype == "CNAME" { 1 } else { 3 }));
        let mut set = rrset(&format!("{owner}{}", self.zone), rtype, &of_type);
        set["ttl"] = self.pick(&[json!(0), json!(60), json!("300"), json!(i32::MAX)]);
        match self.rng.u8(..60) {
            _ if section == "invalid" => {}
            0..=5 => set["changetype"] = json!("DELETE"),
            19..=30 if owner.is_empty() && rtype != "CNAME" => set["records"] = json!([]),
            9..=13 if of_type.len() > 1 => set["records"][0]["disabled"] = json!(true),
            14 => set["changetype"] = json!("OTHER"),
            15 => set["name"] = json!("outside.example.net."),
            16 => set["name"] = json!(format!("{owner}{}", self.zone.trim_end_matches('.'))),
            17 => set["records"] = json!([set["records"][0], set["records"][0]]),
            18 => set["type"] = json!(rtype.to_lowercase()),
            _ => {}
        }
        set
    }

    fn change_metadata(&mut self) {
        let (kind, values) = self.pick(&METADATA);
        let (tail, values) = (format!("/metadata/{kind}"), &values[self.rng.usize(..=2)..]);
        match self.rng.bool() {
            true => self.change("POST", "/metadata", &json!({ "kind": kind, "metadata": values })),
            false => self.change("PUT", &tail, &json!({ "metadata": values })),
        }
        let values = |reply: &ApiReply| {
            Vec::from_iter(items(&reply.json()["metadata"]).map(Value::to_string))
        };
        self.pair.compare(&format!("{}{tail}", self.path), values);
    }

    fn change_tsig_key(&mut self) {
        let (name, algorithm) = (
            self.pick(&["k1", "k2.example"]),
            self.pick(&["hmac-sha1", "hmac-sha256", "hmac-sha512"]),
        );
        let (path, key) = (format!("tsigkeys/{name}."), self.secret());
        match self.rng.u8(..6) {
            0 => self.pair.agree("DELETE", &path, &Value::Null),
            1 => {
                let body = json!({ "name": CHANGED_KEY, "algorithm": algorithm, "key": key });
                self.pair.agree("POST", "tsigkeys", &body);
                let (path, key) = (format!("tsigkeys/{CHANGED_KEY}."), self.secret());
                let replies = self.pair.agree("PUT", &path, &json!({ "key": key }));
                return assert!(replies.iter().all(|it| it.json()["key"] == key));
            }
            2 => self.pair.agree(
                "POST",
                "tsigkeys",
                &json!({ "name": "k3", "algorithm": "other", "key": key }),
            ),
            _ => self.pair.agree(
                "POST",
                "tsigkeys",
                &json!({ "name": name, "algorithm": algorithm, "key": key }),
            ),
        };
        const FIELDS: [&str; 5] = ["id", "name", "algorithm", "key", "type"];
        self.pair.compare(&path, |reply| vec![fields(&reply.json(), &FIELDS)]);
        // On LMDB, PowerDNS goes on listing a key that was deleted.
        let lists = self.pair.agree("GET", "tsigkeys", &Value::Null);
        let [theirs, ours] = lists.map(|reply| fields_of_each(&reply, &FIELDS));
        assert!(ours.iter().all(|it| theirs.contains(it)), "{theirs:?} {ours:?}");
    }

    /// The servers number their keys differently, so a key is known by its DNSKEY.
    fn change_cryptokey(&mut self) {
        let path = format!("{}/cryptokeys", self.path);
        let lists = self.pair.agree("GET", &path, &Value::Null);
        let keys = if lists[0].status == 200 { lists[0].json() } else { json!([]) };
        let (old, is_active) = (self.rng.choice(Vec::from_iter(items(&keys))), self.rng.bool());
        if let Some(old) = old.filter(|_| self.rng.bool()) {
            let method = self.pick(&["PUT", "DELETE"]);
            for (api, list) in self.pair.apis().into_iter().zip(lists.map(|it| it.json())) {
                let id = &items(&list).find(|key| key["dnskey"] == old["dnskey"]).unwrap()["id"];
                api.send(method, &format!("{path}/{id}"), &json!({ "active": is_active })).is(204);
            }
        } else {
            let text = format!(
                "Private-key-format: v1.2\nAlgorithm: 15 (ED25519)\nPrivateKey: {}\n",
                self.secret()
            );
            let keytype = self.pick(&["csk", "ksk", "zsk", "other"]);
            self.pair.agree(
                "POST",
                &path,
                &json!({ "keytype": keytype, "active": is_active, "privatekey": text }),
            );
        }
        let shown = ["dnskey", "flags", "keytype", "active", "published", "algorithm", "bits"];
        self.pair.compare(&path, |reply| fields_of_each(reply, &shown));
    }

    fn search_and_export(&mut self) {
        let pattern = self.pick(&["*example*", "sub.*", "example.or?", "*.ARPA", "none", ""]);
        let search = format!("search-data?object_type=zone&q={}", pattern.replace('?', "%3F"));
        self.pair
            .compare(&search, |reply| fields_of_each(reply, &["name", "zone_id", "object_type"]));
        // An export is a zone file, so only the spelling of its records may differ.
        let replies = self.pair.agree("GET", &format!("{}/export", self.path), &Value::Null);
        if replies[0].status == 200 {
            let [theirs, ours] = replies.map(|reply| {
                let options = zonefile::Options::default();
                let zone =
                    zonefile::read_text(reply.text.as_bytes(), &options).zone.expect(&reply.text);
                let records = zone.iter().flat_map(|node| node.records());
                sorted(
                    records
                        .map(|it| without_serial(&zonefile::to_text(it).to_lowercase()))
                        .collect(),
                )
            });
            assert_eq!(theirs, ours, "the export of {}", self.zone);
        }
    }

    fn ask(&mut self) {
        let zone = self.pair.ours.api.get(&self.path).json();
        let set = self.rng.choice(Vec::from_iter(items(&zone["rrsets"])));
        let held =
            set.map(|set| [&set["name"], &set["type"]].map(|it| it.as_str().unwrap().to_owned()));
        let owner = self.pick(&[&OWNERS[..], &ABSENT_OWNERS].concat());
        let other = [format!("{owner}{}", self.zone), self.pick(&["A", "TXT", "MX", "NS"]).into()];
        for [name, rtype] in held.into_iter().chain([other]) {
            let number = format!("TYPE{}", rtype.parse::<wire::Rtype>().unwrap().0);
            let [theirs, ours] = self.pair.clients().map(|client| {
                let mut query = client.query(".", &number);
                let labels = name.split_terminator('.').map(str::as_bytes);
                query.queries[0].name = hickory_proto::rr::Name::from_labels(labels).unwrap();
                answer_lines(&client.send(&query))
            });
            assert_eq!(theirs, ours, "{name} {rtype} in {zone}");
        }
    }

    fn secret(&mut self) -> String {
        BASE64.encode(&[(); 32].map(|()| self.rng.u8(..)))
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }
}

fn path_of(zone: &str) -> String {
    format!("zones/{}", zone.replace('/', "=2F"))
}
