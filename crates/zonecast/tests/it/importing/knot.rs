//! `import-knot`, without Knot.

use config::{CatalogRole, SerialPolicy, ZonemdPolicy};
use testkit::{Scratch, TSIG_SECRET, zone_text};

use super::{KEYS, assert_refused, import, may_notify, may_transfer, zone};

pub(super) fn keys() -> String {
    KEYS.map(|name| {
        format!("key:\n  - id: {name}\n    algorithm: hmac-sha256\n    secret: {TSIG_SECRET}\n")
    })
    .concat()
}

#[test]
fn zones_inherit_one_template_and_load_the_same_files() {
    let scratch = Scratch::new();
    scratch.write("data/example.org.zone", zone_text("example.org", 1, ""));
    scratch.write("other/net/example.net", zone_text("example.net", 1, ""));
    scratch.write("conf.d/a.conf", "include: \"more/*.conf\"\nzone:\n- domain: Example.ORG.\n");
    scratch.write("conf.d/more/b.conf", "zone:\n  - domain: example.net\n    template: other\n");
    let text = keys()
        + "server:
    listen: [ 192.0.2.1@5353, ::1 ]  # two
    listen: 192.0.2.2
    automatic-acl: on
remote:
  - id: a
    address: [192.0.2.7, 2001:db8::7@54]
    via: 192.0.2.1
    key: xfr
remotes:
  - id: all
    remote: a
template:
  - id: default
    storage: data
    notify: all
    zonemd-generate: zonemd-sha384
    serial-policy: dateserial
  - id: other
    storage: \"other\"
    file: \"%l[0]/%s\"
include: conf.d/*.conf
";
    let (output, config) = import(&scratch, "knot", &text);
    assert_eq!(output.stderr, "");
    assert_eq!(format!("{:?}", config.server.listen), "[192.0.2.1:5353, 192.0.2.2:53, [::1]:53]");
    let (org, net) = (zone(&config, "example.org"), zone(&config, "example.net"));
    assert_eq!((org.serial, org.zonemd), (Some(SerialPolicy::Dateserial), ZonemdPolicy::Generate));
    assert!(
        org.notify[0].source.is_some() && org.notify[1].source.is_none() && net.notify.is_empty()
    );
    assert!(
        may_transfer(org, "2001:db8::7 xfr")
            && !may_transfer(org, "192.0.2.7")
            && !may_transfer(net, "192.0.2.7 xfr")
    );
    scratch
        .zonecast(&["check", "--config", "elsewhere/zonecast.toml"])
        .success()
        .says("example.net.");

    let saved = format!("\u{feff}{}", text.replace("    ", "\t").replace('\n', " \r\n"));
    assert_eq!(import(&scratch, "knot", &saved).0.stdout, output.stdout);
}

#[test]
fn what_cannot_be_matched_allows_less() {
    let text = keys()
        + "remote:
  - id: primary
    address: 192.0.2.1
acl:
  - id: first
    address: 192.0.2.1-192.0.2.2
    action: [transfer, notify]
  - id: barred
    address: 192.0.2.0/25
    deny: on
  - id: keyed
    key: [xfr, two]
    action: transfer
  - id: pinned
    cert-key: AAAA
    action: transfer
  - id: misspelt
    adress: 192.0.2.1
    action: transfer
  - id: secure
    protocol: tls
    action: transfer
zone:
  - domain: a
    master: primary
    acl: [first, barred, keyed, pinned, misspelt, secure]
  - domain: b
    master: primary
    acl: secure
";
    let (output, config) = import(&Scratch::new(), "knot", &text);
    let (a, b) = (zone(&config, "a"), zone(&config, "b"));
    assert!(["192.0.2.2", "192.0.2.200 xfr", "::1 two"].iter().all(|who| may_transfer(a, who)));
    assert!(!["192.0.2.2 xfr", "192.0.2.3", "192.0.2.200"].iter().any(|who| may_transfer(a, who)));
    assert!(
        may_notify(a, "192.0.2.2")
            && !may_notify(a, "192.0.2.1 two")
            && !may_notify(b, "192.0.2.1")
    );
    assert!(b.transfer_tls_only && !a.transfer_tls_only && may_transfer(b, "::1"));
    output
        .says("certificate cannot be matched")
        .says("option that is not known")
        .says("old.conf:30");
}

#[test]
fn catalogs_keep_their_roles() {
    let text = "remote:
  - id: primary
    address: 192.0.2.1
template:
  - id: member
    master: primary
  - id: big
    master: primary
    zone-max-size: 1G
zone:
  - domain: consumed
    master: primary
    catalog-role: interpret
    catalog-template: [member, big]
  - domain: produced
    catalog-role: generate
  - domain: listed
    catalog-role: member
    catalog-zone: produced.
    catalog-group: g
";
    let (_, config) = import(&Scratch::new(), "knot", text);
    let catalog = |name| zone(&config, name).catalog.clone().unwrap();
    assert_eq!(catalog("consumed").pattern.as_deref(), Some("member"));
    assert_eq!(config.patterns[&catalog("consumed").groups["big"]].max_zone_size, Some(1 << 30));
    assert_eq!(
        (catalog("produced").role, catalog("listed").group),
        (CatalogRole::Producer, Some("g".into()))
    );
}

#[test]
fn signed_zones_wait_for_their_keys_and_no_pin_is_shown() {
    let text = "database:
    storage: /srv/knot
remote:
  - id: parent
    address: 192.0.2.53
submission:
  - id: s
    parent: parent
keystore:
  - id: token
    backend: pkcs11
    config: \"pkcs11:token=dns;pin-value=hunter2 /usr/lib/p11.so\"
policy:
  - id: p
    keystore: token
    single-type-signing: on
    ksk-lifetime: 1y
    ksk-submission: s
  - id: by-hand
    manual: on
zone:
  - domain: a
    dnssec-signing: on
  - domain: b
    dnssec-signing: on
    dnssec-policy: p
  - domain: c
    dnssec-signing: on
    dnssec-policy: by-hand
  - domain: d
    module: mod-onlinesign
";
    let (output, config) = import(&Scratch::new(), "knot", text);
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| zone(&config, name).dnssec.clone().unwrap());
    assert!([&a, &b, &c, &d].iter().all(|table| !table.generate));
    assert_eq!(a.rules.policy.unwrap().zsk_lifetime, 30 * 86_400);
    assert_eq!((b.rules.policy.unwrap().ksk_lifetime, b.parent.len()), (365 * 86_400, 1));
    assert!(c.rules.policy.is_none() && d.denial == dnssec::Denial::Compact);
    assert!(config.hsms["token"].token == "dns" && !format!("{output:?}").contains("hunter2"));
    output.says(
        "# after-stop: zonecast key import a b c d --config zonecast.toml --from knot /srv/knot/keys\n",
    );
}

#[test]
fn a_faulty_config_is_refused_with_its_line_and_without_its_secrets() {
    let key = |line: &str| format!("server:\nkey:\n  - id: k\n{line}{TSIG_SECRET}\n");
    for (text, message) in [
        (key("    secret:"), "old.conf:4"),
        (key("    secret: \""), "quote is never closed"),
        (key("secret: "), "must be indented"),
        (key("    secert: "), "secret is missing"),
        ("include: old.conf".into(), "includes itself"),
        ("include: absent".into(), "cannot read"),
        ("zone:\n  file: a".into(), "before its item"),
        ("zone:\n  - domain: a\n    acl: b".into(), "there is no acl `b`"),
        ("zone:\n  - domain: a\n  - domain: A.".into(), "defined twice"),
        ("zone:\n  - domain: a\n    file: \"%c[\"".into(), "placeholder is malformed"),
        (String::new(), "no server and no zone"),
    ] {
        assert_refused("knot", &text, message);
    }
}
