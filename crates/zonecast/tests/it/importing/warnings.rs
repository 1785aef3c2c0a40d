//! What the import must point out, and what it must not show.

use testkit::{Scratch, zone_text};

use super::{import, zone};

#[test]
fn no_password_or_pin_is_shown() {
    let bind = r#"options { tkey-gssapi-credential "pkcs11:pin-value=hunter2"; };
        zone a { type primary; file "a"; DATABASE "mysqldb dns t localhost user hunter2"; };
        dlz m { database "mysql {host=db pass=hunter2}"; };
        dyndb ipa "ldap.so" { password "hunter2"; };
        plugin query "filter.so" { token hunter2; };
        key-store s { PKCS11-URI "pkcs11:pin-value=hunter2"; };
        dnssec-policy p { keys { csk key-store s lifetime 0 algorithm 13; }; };
        zone b { type primary; file "b"; dnssec-policy p; };"#;
    let knot = |keystore: &str| {
        format!(
            "database:\n  zone-db-password: hunter2\n  zone-db: redis://user:hunter2@db\n\
             mod-cookies:\n  - id: c\n    secret: hunter2\nkeystore:\n  - id: s\n    {keystore}\n\
             policy:\n  - id: p\n    keystore: s\n\
             zone:\n  - domain: a\n    dnssec-signing: on\n    dnssec-policy: p\n"
        )
    };
    for (server, text) in [
        ("bind", bind.into()),
        ("knot", knot("config: \"pkcs11:token=t;pin-value=hunter2 /p11.so\"")),
        ("knot", knot("backend: pkcs11\n    config: \"pkcs11:token=t;pin-value=my hunter2\"")),
    ] {
        let scratch = Scratch::new();
        scratch.write("old.conf", &text);
        let command = format!("import-{server}");
        for arguments in [&[&command, "old.conf"][..], &[&command, "old.conf", "--json"]] {
            let output = scratch.zonecast(arguments).success().says("is not carried over");
            assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
        }
    }
}

#[test]
fn no_line_of_the_old_config_passes_for_a_command() {
    let (output, _) = import(&Scratch::new(), "knot", "server:\n  after-stop: date\n");
    assert!(output.stdout.contains("\n#  after-stop: date\n"), "{}", output.stdout);
}

#[test]
fn a_file_that_needs_knots_default_ttl_is_named() {
    let scratch = Scratch::new();
    scratch.write("a.zone", "@ SOA ns hostmaster 1 3600 600 86400 300\n@ NS ns.example.\n");
    scratch.write("b.zone", zone_text("b", 1, ""));
    let text = "template:\n  - id: default\n    storage: .\nzone:\n  - domain: a\n  - domain: b\n";
    let (output, _) = import(&scratch, "knot", text);
    assert!(!output.stderr.contains("b.zone"), "{}", output.stderr);
    output.says("a.zone starts without a $TTL").says("`$TTL 3600`");
}

#[test]
fn listening_on_all_addresses_draws_a_warning() {
    for (options, warns) in [
        ("", true),
        ("listen-on { any; };", true),
        ("listen-on { 127.0.0.1; };", false),
        ("port 5300;", false),
    ] {
        let (output, _) = import(&Scratch::new(), "bind", &format!("options {{ {options} }};"));
        assert_eq!(output.stderr.contains("systemd-resolved"), warns, "{options}");
    }
}

#[test]
fn a_signed_zone_without_parental_agents_draws_a_warning() {
    for (options, warns) in [
        ("", true),
        ("checkds yes;", true),
        ("checkds no;", false),
        ("parental-agents { 192.0.2.1; };", false),
    ] {
        let text = format!("zone a {{ type primary; file a; dnssec-policy default; {options} }};");
        let (output, _) = import(&Scratch::new(), "bind", &text);
        assert_eq!(output.stderr.contains("ds-seen"), warns, "{options}");
    }
}

#[test]
fn the_default_policy_gets_a_name_that_is_free() {
    let bind = "zone a { type primary; file a; dnssec-policy default; };
        zone b { type primary; file b; dnssec-policy bind-default; };
        dnssec-policy bind-default { signatures-validity 3w; };";
    let knot = "policy:\n  - id: knot-default\n    rrsig-lifetime: 21d\nzone:
  - domain: a\n    dnssec-signing: on
  - domain: b\n    dnssec-signing: on\n    dnssec-policy: knot-default\n";
    for (server, text) in [("bind", bind), ("knot", knot)] {
        let (output, config) = import(&Scratch::new(), server, text);
        let days = |name| zone(&config, name).dnssec.as_ref().unwrap().policy().lifetime / 86_400;
        assert_eq!([days("a"), days("b")], [14, 21]);
        output.says(&format!("[policy.{server}-default-2]"));
    }
}
