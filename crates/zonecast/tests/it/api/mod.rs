//! The HTTP API.

mod access;
mod alias;
mod clients;
mod differential;
mod import_powerdns;
mod keys;
mod limits;
mod records;
mod scopes;
mod zones;

use serde_json::Value;
use testkit::{Api, Daemon, Scratch, free_port};

const ZONE: &str = "example.org.";
const PATH: &str = "zones/example.org.";

struct Host {
    daemon: Daemon,
    api: Api,
    scratch: Scratch,
}

impl Host {
    /// `config` goes on from the `[api]` table.
    fn start(config: &str) -> Self {
        Self::start_in(Scratch::new(), config)
    }

    fn start_in(scratch: Scratch, config: &str) -> Self {
        let api = Api::new(free_port());
        Self { daemon: Daemon::start(&scratch, &api.tables(config)), api, scratch }
    }

    fn with_zone(config: &str) -> Self {
        let host = Self::start(config);
        host.api.create(ZONE, &Value::Null).is(201);
        host
    }

    fn reconfigure(&self, config: &str) {
        self.daemon.configure(&self.api.tables(config));
        self.daemon.ctl(&["reconfig"]).success();
    }

    fn crash(&mut self) {
        self.daemon.kill();
        self.daemon.restart();
        self.api = Api::new(self.api.port());
    }

    fn data(&self, name: &str, rtype: &str) -> Vec<String> {
        let mut data = self.daemon.ask(name, rtype).data();
        data.sort();
        data
    }

    fn serial(&self) -> u32 {
        self.daemon.client().serial(ZONE).unwrap()
    }
}

/// Each record of a zone's reply but the SOA, as "name type content".
fn lines(zone: &Value) -> Vec<String> {
    let sets = zone["rrsets"].as_array().unwrap().iter().filter(|set| set["type"] != "SOA");
    let records =
        sets.flat_map(|set| set["records"].as_array().unwrap().iter().map(move |it| (set, it)));
    let line = |(set, record): (&Value, &Value)| {
        let words = [&set["name"], &set["type"], &record["content"]].map(|it| it.as_str().unwrap());
        words.join(" ") + if record["disabled"] == true { " (disabled)" } else { "" }
    };
    records.map(line).collect()
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}
