//! What is wrong only between two zones of one config, and checks without the secrets.

use testkit::{Daemon, Scratch, zone_text};

use crate::signing::run;

const SERVER: &str = "[server]\nlisten = ['127.0.0.1']\nstate-dir = 'state'\n";
const SIGNED: &str = "dnssec = { key-dir = 'keys' }";
const DELEGATION: &str = "lab NS ns.lab\nns.lab A 192.0.2.1\n";

fn tables(parent: &str, child: &str) -> String {
    format!(
        "[[zone]]\nname = 'example.org'\nfile = 'parent'\n{parent}\n\
         [[zone]]\nname = 'lab.example.org'\nfile = 'child'\n{child}\n"
    )
}

/// The child is `lab`, and both zones have keys. Gives the child's DS as a line of the parent.
fn with_keys() -> (Scratch, String) {
    let scratch = Scratch::new();
    for zone in ["example.org", "lab.example.org"] {
        run(&scratch, &format!("key generate {zone} --key-dir keys")).success();
    }
    let ds = run(&scratch, "key ds lab.example.org --key-dir keys").success().stdout;
    scratch.write(
        "child",
        zone_text(
            "lab.example.org",
            1,
            "host A 192.0.2.1\nalias CNAME host\n*.any A 192.0.2.1\nout NS a.test.",
        ),
    );
    (scratch, ds)
}

/// Each warning as "LINE OF THE FILE: message".
fn warnings(scratch: &Scratch, parent: &str, tables: &str, flags: &str) -> Vec<String> {
    scratch.write("parent", zone_text("example.org", 1, parent));
    scratch.write("c.toml", format!("{SERVER}{tables}"));
    let result = run(scratch, &format!("check --config c.toml --json{flags}")).success().json();
    let line = |it: &serde_json::Value| {
        let [text, message] = ["text", "message"].map(|key| it[key].as_str().unwrap_or_default());
        format!("{}: {message}", text.split_whitespace().next().unwrap_or_default())
    };
    result["diagnostics"].as_array().unwrap().iter().map(line).collect()
}

fn other_digest(ds: &str) -> String {
    let ds = ds.trim_end();
    format!("{}{}\n", &ds[..ds.len() - 8], "01234567")
}

#[test]
fn a_ds_must_match_a_key_of_the_child() {
    let (scratch, ds) = with_keys();
    let (both, wrong) = (tables(SIGNED, SIGNED), other_digest(&ds));
    let check = |ds: &str, tables: &str, flags| {
        warnings(&scratch, &format!("{DELEGATION}{ds}"), tables, flags)
    };
    let mismatch =
        ["lab.example.org.: the DS of `lab.example.org.` matches none of that zone's keys"];
    assert_eq!(check(&format!("{wrong}{ds}"), &both, ""), [""; 0]);
    assert_eq!(check("lab DS 1 13 200 00", &both, ""), [""; 0]);
    assert_eq!(check(&wrong, &both, ""), mismatch);
    run(&scratch, "check --config c.toml --strict").exits(1);
    assert_eq!(check(&wrong, &both, " --no-secrets"), mismatch);
    assert!(check(&ds, &tables(SIGNED, ""), "")[0].ends_with("a zone that is not signed"));
    let elsewhere = tables("", "dnssec = { key-dir = 'absent' }");
    assert_eq!(check(&wrong, &elsewhere, " --no-secrets"), [""; 0]);

    run(&scratch, "sign child --key-dir keys -o signed").success();
    let presigned = tables("", "").replace("'child'", "'signed'");
    assert_eq!(check(&ds, &presigned, ""), [""; 0]);
    assert_eq!(check(&wrong, &presigned, ""), mismatch);
}

#[test]
fn the_daemon_reports_a_wrong_ds_until_it_is_mended() {
    let (scratch, ds) = with_keys();
    scratch.write(
        "parent",
        zone_text("example.org", 1, &format!("{DELEGATION}{}", other_digest(&ds))),
    );
    let daemon = Daemon::start(&scratch, &tables(SIGNED, SIGNED));
    daemon.ctl(&["status", "--check"]).exits(1).says("lab.example.org. does not validate");
    scratch.write("parent", zone_text("example.org", 2, &format!("{DELEGATION}{ds}")));
    daemon.ctl(&["reload"]).success();
    daemon.ctl(&["status", "--check"]).success();
    daemon.ctl(&["unsign", "lab.example.org", "--force"]).success();
    daemon.ctl(&["status", "--check"]).exits(1).says("does not validate");
}

#[test]
fn a_child_needs_a_delegation_that_agrees_with_it() {
    let (scratch, _) = with_keys();
    let check =
        |records: &str, parent, child| warnings(&scratch, records, &tables(parent, child), "");
    assert_eq!(check("", "", ""), [""; 0]);
    for (parent, child) in [(SIGNED, ""), ("", SIGNED)] {
        assert_eq!(
            check("", parent, child),
            ["@: `example.org.` has no delegation to the zone `lab.example.org.`"]
        );
    }
    assert_eq!(
        check("www.lab A 192.0.2.1\nlaboratory A 192.0.2.1", "", ""),
        ["www.lab: the A data of `www.lab.example.org.` is hidden by the zone `lab.example.org.`"]
    );
    assert_eq!(check("lab NS NS.Lab\nns.lab A 192.0.2.1", "", ""), [""; 0]);
    let disagree = "lab: the NS sets of `lab.example.org.` disagree: only the";
    assert_eq!(
        check("lab NS a.test.", "", ""),
        [
            format!("{disagree} delegation has `a.test.`"),
            format!("{disagree} zone has `ns.lab.example.org.`")
        ]
    );
}

#[test]
fn a_target_must_exist_in_the_zone_that_answers_for_it() {
    let (scratch, _) = with_keys();
    let good = "a CNAME host.lab\nb MX 1 x.any.lab\nc SRV 0 0 1 x.out.lab\nd PTR alias.lab\ne CNAME a.test.\nf MX 0 .";
    let bad = "g CNAME gone.lab\nh MX 1 alias.lab\ni SRV 0 0 1 lab\nj PTR gone.lab\nk NS gone.lab";
    let found = warnings(&scratch, &format!("{DELEGATION}{good}\n{bad}"), &tables("", ""), "");
    let expected = [
        ("g", "does not exist"),
        ("h", "is a CNAME"),
        ("i", "has no address"),
        ("j", "does not exist"),
        ("k", "has no address"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (warning, (owner, fault)) in found.iter().zip(expected) {
        let end = format!("which {fault} in the zone `lab.example.org.`");
        assert!(warning.starts_with(owner) && warning.ends_with(&end), "{warning}");
    }
    let secondary = tables("", "primaries = ['192.0.2.1']").replace("'child'", "'absent'");
    assert_eq!(warnings(&scratch, &format!("{DELEGATION}{bad}"), &secondary, ""), [""; 0]);
}

#[test]
fn a_check_without_secrets_needs_none_and_still_finds_errors() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, ""));
    let config = format!(
        "{SERVER}cookie-secret-file = 'absent'\n[tls]\ncertificate = 'absent'\nkey = 'absent'\n\
         [key.k]\nsecret-file = 'absent'\n[api]\nlisten = ['127.0.0.1']\n\
         [token.a]\nsecret-file = 'absent'\n[token.b]\nsecret-file = 'absent'\n\
         [hsm.h]\nmodule = 'absent'\ntoken = 't'\npin-file = 'absent'\n\
         [[zone]]\nname = 'example.org'\nfile = 'zone'\ndnssec = {{ hsm = 'h' }}\n"
    );
    scratch.write("c.toml", &config);
    run(&scratch, "check --config c.toml").exits(1);
    let check = || run(&scratch, "check --config c.toml --no-secrets --strict");
    check().success().says("were not checked");
    scratch.write("zone", zone_text("example.org", 1, "www A 300.1.1.1"));
    check().exits(1).says("300.1.1.1");
    scratch.write("c.toml", format!("{config}allow-transfer = [{{ key = 'other' }}]"));
    check().exits(1).says("[key.other]");
    run(&scratch, "check zone --no-secrets").exits(2);
}
