//! The same requests go to PowerDNS and to zonecast, and must have the same effect.

mod chosen;
mod random;
mod views;

use serde_json::{Value, json};
use testkit::{Api, ApiReply, Client, PowerDns, isolate, rrset};

use super::{Host, PATH, ZONE};

struct Pair {
    theirs: PowerDns,
    ours: Host,
}

impl Pair {
    fn start() -> Self {
        isolate();
        let theirs = PowerDns::start(&["--dname-processing"]);
        let ours = Host::start(&format!("[alias]\nresolvers = ['127.0.0.1:{}']", theirs.port));
        Self { theirs, ours }
    }

    fn apis(&self) -> [&Api; 2] {
        [&self.theirs.api, &self.ours.api]
    }

    fn clients(&self) -> [Client; 2] {
        [self.theirs.client().tcp(), self.ours.daemon.client().tcp()]
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> [ApiReply; 2] {
        self.apis().map(|api| api.send(method, path, body))
    }

    /// Both must give one status.
    #[track_caller]
    fn agree(&self, method: &str, path: &str, body: &Value) -> [ApiReply; 2] {
        let replies = self.send(method, path, body);
        let [theirs, ours] = &replies;
        assert_eq!(
            theirs.status, ours.status,
            "{method} {path} {body}\n{}\n{}",
            theirs.text, ours.text
        );
        replies
    }

    /// Both must show the same, as far as `view` looks.
    #[track_caller]
    fn compare(&self, path: &str, view: impl Fn(&ApiReply) -> Vec<String>) {
        let replies = self.agree("GET", path, &Value::Null);
        if replies[0].status == 200 {
            let [theirs, ours] = replies.each_ref().map(|reply| sorted(view(reply)));
            assert_eq!(theirs, ours, "GET {path}");
        }
    }

    fn renew_zone(&self) {
        self.send("DELETE", PATH, &Value::Null);
        assert_eq!(self.agree("POST", "zones", &new_zone(ZONE))[0].status, 201);
    }
}

#[test]
#[ignore = "needs root and PowerDNS"]
fn each_content_is_taken_and_shown_as_by_powerdns() {
    let (pair, mut faults) = (Pair::start(), Vec::new());
    pair.renew_zone();
    for (at, (section, rtype, content)) in contents().enumerate() {
        let name = format!("n{at}.{ZONE}");
        let replies = pair.apis().map(|api| api.patch(ZONE, &[rrset(&name, rtype, &[content])]));
        let statuses = replies.each_ref().map(|reply| reply.status);
        let shown = pair
            .apis()
            .map(|api| super::lines(&api.get(&format!("{PATH}?rrset_name={name}")).json()));
        let is_expected = match section {
            "equal" | "equal, with rules of its own" => {
                statuses == [204, 204] && shown[0] == shown[1]
            }
            "invalid" => statuses == [422, 422],
            _ => statuses == chosen::of_section(section) && shown[0] != shown[1],
        };
        if !is_expected {
            faults.push(format!("[{section}] {rtype} {content}: {statuses:?} {shown:?}"));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// The section, type and content of each sample.
fn contents() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    include_str!("contents.txt").split("\n\n").flat_map(|section| {
        let (head, lines) = section.split_once('\n').unwrap();
        let samples = lines.lines().map(|line| line.split_once(' ').unwrap());
        samples.map(move |(rtype, content)| (head.trim_matches(['[', ']']), rtype, content))
    })
}

fn new_zone(name: &str) -> Value {
    let soa = rrset(name, "SOA", &["ns.example.net. admin.example.net. 7 3600 600 86400 60"]);
    json!({ "name": name, "kind": "Native", "nameservers": ["ns.example.net."], "rrsets": [soa] })
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

fn with(mut object: Value, more: &Value) -> Value {
    more.as_object().unwrap().iter().for_each(|(key, value)| object[key] = value.clone());
    object
}
