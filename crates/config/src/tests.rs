use std::fs;
use std::time::Duration;

use super::*;

const SERVER: &str = "[server]\nlisten = ['127.0.0.1']\n";

fn load_files(files: &[(&str, &str)]) -> (PathBuf, Result<Config, Diagnostics>) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    (folder.path().into(), Config::load(&folder.path().join(files[0].0)))
}

fn load(text: &str) -> Result<Config, Diagnostics> {
    load_files(&[("main.toml", &format!("{SERVER}{text}"))]).1
}

#[test]
fn a_zones_own_value_replaces_its_patterns() {
    let config = load(
        "[key.Xfr]\nsecret = 'c2VjcmV0'
        [pattern.base]\nfile = '/z/%s.zone'\nmax-zone-size = '16MiB'\nnotify = ['::1']
        [pattern.signed]\npattern = 'base'\ndnssec = { denial = 'nsec3-opt-out', dnskey-ttl = '1h' }
        [[zone]]\nname = 'example.org'\npattern = 'signed'\nmax-shrink = '2.5%'
        notify = [{ address = '127.0.0.2:5353', key = 'xfr.' }]",
    )
    .unwrap();
    let Zone { name, settings } = &config.zones[0];
    assert_eq!(config.server.listen, ["127.0.0.1:53".parse().unwrap()]);
    assert_eq!(settings.file.as_ref().unwrap().path(name), Path::new("/z/example.org.zone"));
    assert_eq!(
        (settings.max_zone_size, settings.serial_policy()),
        (Some(16 << 20), SerialPolicy::Increment)
    );
    assert_eq!(
        [24, 25].map(|n| matches!(settings.max_shrink, Some(crate::MaxShrink::At(share)) if share.is_reached_by(n, 1000))),
        [false, true]
    );
    assert_eq!(settings.dnssec.as_ref().unwrap().dnskey_ttl, Some(Duration::from_secs(3600)));
    assert_eq!((settings.notify.len(), settings.notify[0].address.port()), (1, 5353));
    assert_eq!(config.patterns["base"].notify[0].address, "[::1]:53".parse().unwrap());
}

#[test]
fn a_config_in_memory_needs_no_file() {
    let parse = |text| Config::from_text(Path::new("/absent/main.toml"), text).unwrap();
    let config = parse(
        "[server]\nstate-dir = 's'\nkeep-removed = 0
        [[zone]]\nname = 'a'\nprimaries = ['::1', { address = '::2', ixfr = false }]",
    );
    assert_eq!(config.server.state_dir, Path::new("/absent/s"));
    assert_eq!(config.server.keep_removed, Duration::ZERO);
    let primaries = &config.zones[0].settings.primaries;
    assert_eq!([primaries[0].ixfr, primaries[1].ixfr], [true, false]);
    assert_eq!(parse("").server.keep_removed, Duration::from_secs(2_592_000));
}

#[test]
fn patterns_nest_to_any_depth() {
    let chain: String =
        (0..1000).map(|n| format!("[pattern.p{n}]\npattern = 'p{}'\n", n + 1)).collect();
    let zone = "[[zone]]\nname = 'a'\npattern = 'p0'";
    let config = load(&format!("{chain}[pattern.p1000]\nprimaries = ['::1']\n{zone}")).unwrap();
    assert!(config.zones[0].settings.is_secondary());
    assert!(config.patterns.values().all(|settings| settings.is_secondary()));
}

#[test]
fn paths_start_at_the_file_that_gives_them() {
    let main = format!("\u{feff}include = ['conf.d/*.toml', '*.toml']\r\n{SERVER}state-dir = 's'");
    let (folder, config) = load_files(&[
        ("main.toml", &main),
        ("conf.d/a.toml", "[[source]]\npath = 'zones'\n[key.k]\nsecret-file = 'k'"),
        ("conf.d/.#a.toml", "not TOML"),
        ("conf.d/k", "c2VjcmV0\r\n"),
    ]);
    let config = config.unwrap();
    assert_eq!(config.server.state_dir, folder.join("s"));
    assert_eq!(config.sources[0].path, folder.join("conf.d/zones"));
    assert_eq!(config.keys.len(), 1);
}

#[test]
fn the_control_socket_is_found_in_any_spelling_and_any_file_despite_other_mistakes() {
    let folder = tempfile::tempdir().unwrap();
    let main = folder.path().join("main.toml");
    fs::create_dir(folder.path().join("d")).unwrap();
    fs::write(folder.path().join("d/a.toml"), "[server]\ncontrol-socket = 's'\nx = 1").unwrap();
    for (text, expected) in [
        ("server.control-socket = 's'\n[key.k]\nsecret-file = 'absent'", "s"),
        ("[ server ] # ours\nlisten = [\n['nested']]\ncontrol-socket = 's'", "s"),
        ("include = ['*.toml', 'd/*.toml', 'absent']\n[[zone]]\nfiel = 1", "d/s"),
        ("[server]\nworkers = 0", "/run/zonecast/control.sock"),
        ("", "/run/zonecast/control.sock"),
    ] {
        fs::write(&main, text).unwrap();
        assert_eq!(control_socket_of(&main).unwrap(), folder.path().join(expected), "{text}");
    }
    fs::write(&main, "[server]\ncontrol-socket = s").unwrap();
    assert_eq!(control_socket_of(&main).unwrap_err().shown[0].line, Some(2));
}

#[test]
fn zones_with_settings_of_their_own_share_their_patterns_lists() {
    let config = load(
        "[key.k]\nsecret = 'c2VjcmV0'\n[pattern.p]\nallow-transfer = [{ key = 'k' }]
        allow-update = [{ key = 'k' }]\nnotify = ['192.0.2.1']
        [[zone]]\nname = 'a'\nfile = '1'\npattern = 'p'
        [[zone]]\nname = 'b'\nfile = '2'\npattern = 'p'",
    );
    let zones = config.unwrap().zones;
    let (a, b) = (&zones[0].settings, &zones[1].settings);
    assert!(a.file != b.file && a.allow_transfer.rules().len() == 1);
    assert!(std::ptr::eq(a.allow_transfer.rules(), b.allow_transfer.rules()));
    assert!(Arc::ptr_eq(&a.allow_update, &b.allow_update) && Arc::ptr_eq(&a.notify, &b.notify));
}

#[test]
fn a_long_file_shares_settings_and_keeps_its_line_numbers() {
    let zones: String = (0..2000)
        .map(|n| format!("[[zone]]\nname = 'z{n}.test'\nfile = 'db.z{n}.test'\n"))
        .collect();
    let config = load(&zones).unwrap();
    let (first, last) = (&config.zones[0], &config.zones[1999]);
    assert!(Arc::ptr_eq(&first.settings, &last.settings));
    assert!(last.settings.file.as_ref().unwrap().path(&last.name).ends_with("db.z1999.test"));
    let line = |more: &str| load(&format!("{zones}{more}")).unwrap_err().shown[0].line;
    assert_eq!(line("fiel = 'x'"), Some(6003));
    assert_eq!(line("[server]"), Some(6003));
}

#[test]
fn errors_give_the_line_and_a_way_out() {
    let zone = "[[zone]]\nname = 'a'\nfile = 'a'\n";
    for (text, line, expected) in [
        ("worker = 2", 3, "unknown key `worker`; did you mean `workers`?"),
        ("user =\u{a0}'a'", 3, r"replace '\u{a0}' with a plain space"),
        ("cookie-secret-file = 'main.toml'", 3, "does not hold 1 to 4 cookie secrets"),
        ("workers = 0", 3, "0 is out of range; give 1 to 1024"),
        ("tcp-idle-timeout = 'soon'", 3, "`soon` is no duration"),
        ("[rrl]\nexempt = '::1'", 4, "give a list"),
        ("[log]\nlevel = 'debg'", 4, "did you mean `debug`?"),
        ("[[zone]]\nname = 'a'", 3, "give it a `file` or `primaries`"),
        ("[[zone]]\nfile = 'a'", 3, "needs a `name`"),
        ("[pattern.a]\npattern = 'a'", 4, "in a loop"),
        ("[pattern.a]\npattern='b'\n[pattern.b]\npattern='c'\n[pattern.c]\npattern='b'", 8, "loop"),
        ("[pattern.a]\nname = 'a'", 4, "`name` belongs in a [[zone]]"),
        ("[key.a]\nalgorithm = 'hmac-sha256'", 3, "give `secret` or `secret-file`"),
        (&format!("{zone}{zone}"), 6, "zone a. is given twice"),
        (&format!("{zone}pattern = 'custmer'\n[pattern.customer]"), 6, "did you mean `customer`?"),
        (&format!("{zone}allow-transfer = [{{ key = 'xfr' }}]"), 6, "there is no [key.xfr]"),
        (&format!("{zone}allow-transfer = [{{}}]"), 6, "an entry is empty"),
        (&format!("{zone}allow-update = [{{ from = '::1' }}]"), 6, "needs a key"),
        (&format!("{zone}notify = [{{ adress = '::1' }}]"), 6, "did you mean `address`?"),
        (&format!("{zone}notify = [{{ address = '::1', ixfr = true }}]"), 6, "in `primaries`"),
    ] {
        let error = &load(text).unwrap_err().shown[0];
        assert!(error.one_line().contains(expected) && error.line == Some(line), "{error}");
    }
    let error = load_files(&[("main.toml", "")]).1.unwrap_err();
    assert!(error.to_string().contains("gives no `listen`"));
}

#[test]
fn secrets_are_never_shown() {
    for text in [
        "[key.a]\nsecrt = 'c2VjcmV0'",
        "[key.a]\nsecret = c2VjcmV0",
        "[key.a]\nsecret = 'c2VjcmV0!'",
        "[key.a]\nsecret: 'c2VjcmV0=='",
        "[key.a]secrt='c2VjcmV0'",
        "[key.a]\nsecret-file = 'c2VjcmV0'",
        "[key.a]\nsecret-file = 'a/c2VjcmV0=='",
        "cookie-secret-file = 'c2VjcmV0'",
        "cookie-secret-file = c2VjcmV0",
        "[hsm.a]\npin-file = c2VjcmV0",
        "[key]\na = 'c2VjcmV0'",
        "[log]\nsecret = 'c2VjcmV0'",
    ] {
        let error = load(text).unwrap_err();
        assert!(!format!("{error:?}").contains("c2VjcmV0"), "{error}");
    }
    let shown = format!("{:?}", load("[key.a]\nsecret = 'c2VjcmV0'").unwrap().keys);
    assert!(!shown.contains("c2VjcmV0") && !shown.contains("115, 101, 99"), "{shown}");
}

#[test]
fn a_patterns_denials_stay_unless_the_zone_allows_just_the_same() {
    for list in ["allow-query", "allow-transfer", "allow-notify", "allow-update"] {
        let entry = |from, deny| format!("{{ from = '{from}', key = 'k', deny = {deny} }}");
        let config = load(&format!(
            "[key.k]\nsecret = 'c2VjcmV0'\n[pattern.base]\n{list} = [{}, {}, {}]
            [pattern.p]\npattern = 'base'\n{list} = [{}]
            [[zone]]\nname = 'a'\nfile = 'a'\npattern = 'p'\n{list} = [{}, {}]",
            entry("192.0.2.1", true),
            entry("192.0.2.2", true),
            entry("::1", false),
            entry("::2", false),
            entry("192.0.2.0/24", false),
            entry("192.0.2.2", false),
        ));
        let (config, key) = (config.unwrap(), "k".parse::<NameBuf>().unwrap());
        let settings = &config.zones[0].settings;
        let allows = |address: &str| {
            let (address, key) = (address.parse().unwrap(), Some(&*key));
            let updates = settings.allow_update.iter().filter(|it| {
                it.matches_client(crate::UpdateClient { address, key, is_sig0: false })
            });
            let lists = settings
                .allow_query
                .iter()
                .chain([&settings.allow_transfer, &settings.allow_notify]);
            { lists }.any(|list| list.allows(address, key))
                || updates.map(|it| !it.deny).min() == Some(true)
        };
        let allowed = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "::1", "::2"].map(allows);
        assert_eq!(allowed, [false, true, true, false, false], "{list}");
    }
}

#[test]
fn a_denied_name_that_misses_what_was_meant_is_an_error_and_still_denies() {
    let (v4, v6, corp) = ("2.0.192.in-addr.arpa", "8.b.d.0.1.0.0.2.ip6.arpa", "corp.example.org");
    let nibbles = |count| vec!["1"; count].join(".");
    let rules = |name: &str, more: &str| {
        format!("allow-update = [{{ deny = true, names = ['{name}']{more} }}]")
    };
    let in_zone =
        |zone: &str, rules| load(&format!("[[zone]]\nname = '{zone}'\nfile = 'a'\n{rules}"));
    for (zone, name, meant, expected) in [
        (v4, "192.0.2.0/24", "80", "no range"),
        (v4, "192.0.2.80/32", "80", "no range"),
        (v4, "64/26", "80", "no range"),
        (v4, "1-99", "80", "no range"),
        (v4, "080", "80", "no octet"),
        ("0.192.in-addr.arpa", "2", "80.2", "makes 3 octets"),
        (v6, &nibbles(23), &nibbles(24), "makes 31 nibbles"),
        (v6, &nibbles(32), &nibbles(24), "makes 40 nibbles"),
        (corp, "www.corp", "www", "start of the zone's name"),
        (corp, "www.corp.example", "www", "start of the zone's name"),
    ] {
        let error = in_zone(zone, rules(name, "")).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        in_zone(zone, rules(&format!("{name}.@"), "")).unwrap();
        let config = load(&format!("[pattern.p]\n{}", rules(name, ""))).unwrap();
        let [apex, owner] =
            [zone, &format!("{meant}.{zone}")].map(|it| it.parse::<NameBuf>().unwrap());
        assert!(config.patterns["p"].allow_update[0].matches_record(
            &apex,
            &owner,
            wire::Rtype::PTR
        ));
    }
    for (zone, name, more) in [
        (v4, "0", ""),
        (v4, "@", ""),
        (v4, "80.64/26", ""),
        (v4, "**.64-127", ""),
        (v4, "64/26", ", types = ['NS', 'DS']"),
        ("64/26.2.0.192.in-addr.arpa", "80", ""),
        ("0.10.in-addr.arpa", "5.0", ""),
        ("0.10.in-addr.arpa", "**.5", ""),
        (v6, &nibbles(24), ""),
        (v6, "**.1.0", ""),
        (corp, "corp", ""),
        (corp, "corp.www", ""),
    ] {
        in_zone(zone, rules(name, more)).unwrap();
    }
}

#[test]
fn an_unpadded_secret_in_place_of_a_keys_name_is_not_shown() {
    let few_capitals = "q83vejrwejq83v/jrweJq83vejrw+jq8";
    for secret in [few_capitals, &few_capitals.repeat(2), &few_capitals[..22]] {
        for peer in [format!("key = '{secret}'"), format!("key=\"hmac-sha256:a:{secret}\"")] {
            let zone = format!("[[zone]]\nname = 'a'\nprimaries = [{{ address = '::1', {peer} }}]");
            let error = format!("{:?}", load(&zone).unwrap_err());
            assert!(!error.contains("q83v"), "{error}");
        }
    }
}

#[test]
fn an_identity_or_nsid_may_be_base64() {
    let text = "bnMxLmV4YW1wbGUub3JnLg==";
    let server = load(&format!("identity = '{text}'\nnsid = '{text}'")).unwrap().server;
    assert_eq!((server.identity.unwrap(), server.nsid.unwrap()), (text.into(), text.into()));
}

const KEYS: &str = "[key.a]\nsecret = 'YQ=='\n[key.b]\nsecret = 'Yg=='\n";

#[test]
fn a_named_list_stands_for_its_entries_and_zones_share_them() {
    let config = load(&format!(
        "{KEYS}[acl]
        all = [{{ acl = 'campus' }}, {{ key = 'a' }}]
        campus = [{{ from = '10.0.0.0/8' }}, {{ acl = 'guests', deny = true }}]
        guests = [{{ from = '10.9.0.0/16' }}]
        [pattern.p]
        allow-query = [{{ acl = 'all' }}]
        allow-transfer = [{{ acl = 'campus', key = 'b' }}]
        allow-update = [{{ acl = 'campus', key = 'b', types = ['A'] }}]
        [[zone]]\nname = 'x'\nfile = 'x'\npattern = 'p'\nallow-query = [{{ from = '0.0.0.0/0' }}]
        [[zone]]\nname = 'y'\nfile = 'other'\nallow-query = [{{ acl = 'all' }}]"
    ))
    .unwrap();
    let (pattern, [x, y]) = (&config.patterns["p"], [0, 1].map(|at| &config.zones[at].settings));
    let queries = |settings: &ZoneSettings| settings.allow_query.clone().unwrap();
    assert!(std::ptr::eq(queries(pattern).rules(), queries(y).rules()));
    for (address, key, expected) in [
        ("10.1.0.1", None, [true, false, false, true]),
        ("10.1.0.1", Some("b"), [true, true, true, true]),
        ("10.9.0.1", Some("a"), [false, false, false, false]),
        ("10.9.0.1", Some("b"), [false, false, false, false]),
        ("192.0.2.1", Some("a"), [true, false, false, true]),
        ("192.0.2.1", Some("b"), [false, false, false, true]),
    ] {
        let (ip, name) = (address.parse().unwrap(), key.map(|it| it.parse::<NameBuf>().unwrap()));
        let allowed = [
            queries(pattern).allows(ip, name.as_deref()),
            pattern.allow_transfer.allows(ip, name.as_deref()),
            pattern.allows_update(crate::UpdateClient {
                address: ip,
                key: name.as_deref(),
                is_sig0: false,
            }) && !pattern.allow_update.iter().any(|it| {
                it.deny
                    && it.matches_client(crate::UpdateClient {
                        address: ip,
                        key: name.as_deref(),
                        is_sig0: false,
                    })
            }),
            queries(x).allows(ip, name.as_deref()),
        ];
        assert_eq!(allowed, expected, "{address} {key:?}");
    }
}

#[test]
fn a_faulty_use_of_a_named_list_is_an_error_on_its_line() {
    let lists = "[acl]\nnet = [{ from = '10.0.0.0/8' }, { from = '10.9.0.0/16', deny = true }]\nkeyed = [{ key = 'a' }]";
    let deep = String::from_iter((0..20).map(|n| format!("l{n} = [{{ acl = 'l{}' }}]\n", n + 1)));
    for (text, line, words) in [
        ("[pattern.p]\n\nallow-query = [{ acl = 'nte' }]", 3, "no list `nte`"),
        ("[pattern.p]\nallow-query = [{ acl = 'net', deny = true }]", 2, "cannot be denied"),
        ("[pattern.p]\nallow-query = [{ acl = 'keyed', key = 'b' }]", 2, "no request"),
        ("[pattern.p]\nallow-query = [{ acl = 'net', from = '::1' }]", 2, "both `acl` and `from`"),
        ("[pattern.p]\nallow-query = [{ acl = 'net', key = 'c' }]", 2, "no [key.c]"),
        ("[pattern.p]\nallow-update = [{ acl = 'net' }]", 2, "without a key"),
        ("[pattern.p]\nallow-update = [{ acl = 'keyed', names = ['a.'] }]", 2, "`a.`"),
        ("other = [{ key = 'c' }]", 1, "no [key.c]"),
        ("x = [{ acl = 'y' }]\ny = [{ acl = 'x' }]", 1, "loop"),
        (&format!("{deep}l20 = []"), 1, "16 deep"),
    ] {
        let errors = load(&format!("{KEYS}{lists}\n{text}")).unwrap_err().shown;
        assert_eq!((errors.len(), errors[0].line), (1, Some(9 + line)), "{text}: {errors:?}");
        assert!(errors[0].one_line().contains(words), "{text}: {errors:?}");
    }
}
