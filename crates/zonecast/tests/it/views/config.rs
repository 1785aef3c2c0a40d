//! What `check --config` says of views.

use testkit::{Output, Scratch, zone_text};

use super::{INNER, OF_VIEW, ZONE, config, write_files};

fn check(scratch: &Scratch, config: &str) -> Output {
    scratch.write("zonecast.toml", format!("{config}\n[server]\nlisten = ['192.0.2.53']"));
    scratch.zonecast(&["check", "--config", "zonecast.toml", "--strict"])
}

#[test]
fn a_config_that_cannot_be_meant_is_an_error_with_its_line() {
    let scratch = Scratch::new();
    write_files(&scratch);
    check(&scratch, &config(INNER, "")).success();
    let view = |name: &str, entry: &str| {
        format!("{INNER}[[view]]\nname = '{name}'\nmatch = [{entry}] # here\n")
    };
    let corp = |keys: &str| {
        format!(
            "{}[[zone]]\nname = 'corp.example'\nfile = 'corp'\n{keys} # here",
            config(INNER, "")
        )
    };
    let reverse = |name: &str, from: &str| {
        format!(
            "{}[[zone]]\nname = '{name}'\nfile = 'corp'\nreverse-from = ['{from}'] # here",
            config(INNER, "")
        )
    };
    for (config, message) in [
        (config(&view("late", "{ from = '127.0.1.128/25' }"), ""), "can never match"),
        (config(&view("late", ""), ""), "can never match"),
        (config(&view("late", "{ acl = 'nowhere' }"), ""), "nowhere"),
        (config(&view("late", "{ key = 'nokey' }"), ""), "nokey"),
        (config(&view("late", "{ from = '::1', to = '127.0.0.1' }"), ""), "mix IPv4 and IPv6"),
        (corp("view = 'iner'"), "no [[view]] named `iner`"),
        (
            corp("views = { inner = 'inner' }").replace(" # here", "").replacen(
                "view = 'inner'",
                "view = 'inner' # here",
                1,
            ),
            "keep one",
        ),
        (reverse("0.10.in-addr.arpa", "0.10.in-addr.arpa"), "back to itself"),
        (reverse("0.10.in-addr.arpa", "corp.example"), "exists only in a view"),
        (reverse("0.10.in-addr.arpa", "exmple.org"), "there is no zone"),
        (reverse("other.example", ZONE), "stands for no addresses"),
    ] {
        let line = config.lines().position(|line| line.ends_with("# here")).unwrap() + 1;
        check(&scratch, &config).exits(1).says(message).says(&format!("zonecast.toml:{line}"));
    }
}

#[test]
fn a_views_file_and_its_zones_are_checked_as_the_view_shows_them() {
    let scratch = Scratch::new();
    write_files(&scratch);
    scratch.write("corp", zone_text("corp.example", 1, "a CNAME secret.deep.example.org."));
    check(&scratch, &config(INNER, "")).success();
    scratch.write("inner", format!("{OF_VIEW}b CNAME gone.corp.example.\n"));
    check(&scratch, &config(INNER, ""))
        .exits(1)
        .says("in the view inner, the CNAME of `b.example.org.`");
    scratch.write("inner", format!("{OF_VIEW}c A 10.0.0\n"));
    check(&scratch, &config(INNER, "")).exits(1).says("inner:5");
}

#[test]
fn an_image_holds_nothing_of_a_view() {
    let scratch = Scratch::new();
    write_files(&scratch);
    scratch.write("zonecast.toml", config(INNER, ""));
    let args = ["compile", "--config", "zonecast.toml", "--include-private", "-o", "all.zdb"];
    scratch.zonecast(&args).success().says("`corp.example.@inner` is left out");
    assert!(!scratch.zonecast(&["dump", "all.zdb"]).success().stdout.contains("10.0."));
}
