//! Tokens, TLS, and the limits on a request.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::{API_SECRET, Api, DEADLINE, Scratch, loopback, rrset};

use super::{Host, PATH, ZONE};

fn connect(host: &Host) -> TcpStream {
    let stream = TcpStream::connect(loopback(host.api.port())).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

/// All that comes until the server closes the connection.
fn exchange(host: &Host, request: &str) -> String {
    let (mut stream, mut reply) = (connect(host), Vec::new());
    stream.write_all(request.as_bytes()).unwrap();
    _ = stream.read_to_end(&mut reply);
    String::from_utf8(reply).unwrap()
}

#[test]
fn a_token_is_needed_and_never_logged() {
    let host = Host::with_zone("[log]\nlevel = 'trace'");
    for secret in ["", "wrong-secret", &API_SECRET[1..]] {
        host.api.with_secret(secret).get(PATH).is(401);
        host.api.with_secret(secret).get("/nowhere").is(401);
    }
    let bearer = format!("GET /api HTTP/1.1\r\nHost: a\r\nAuthorization: bearer {API_SECRET}\r\n");
    let replies = exchange(&host, &format!("{bearer}\r\n{bearer}Connection: close\r\n\r\n"));
    assert_eq!(replies.matches("HTTP/1.1 200").count(), 2, "{replies}");
    let log = host.daemon.log();
    assert!(log.contains("panel") && !log.contains(API_SECRET) && !log.contains("wrong-secret"));

    let table = host.scratch.zonecast(&["key", "token", "new one"]).success().stdout;
    host.reconfigure(&table);
    let new = host.api.with_secret(table.split('"').nth(3).unwrap());
    new.get(PATH).is(200);
    host.reconfigure("");
    new.get(PATH).is(401);
}

#[test]
fn a_large_body_is_refused_unread_and_idle_strangers_make_room() {
    let host = Host::with_zone("");
    let head = format!(
        "PATCH /api/v1/servers/localhost/{PATH} HTTP/1.1\r\nHost: a\r\nContent-Length: 40000000\r\n"
    );
    assert!(
        exchange(&host, &format!("{head}X-API-Key: {API_SECRET}\r\n\r\n"))
            .starts_with("HTTP/1.1 413")
    );
    assert!(exchange(&host, &format!("{head}\r\n")).starts_with("HTTP/1.1 401"));
    let mut idle = Vec::from_iter((0..300).map(|_| connect(&host)));
    Api::new(host.api.port()).get(PATH).is(200);
    assert_eq!(idle[0].read(&mut [0]).unwrap_or(0), 0);
}

#[test]
#[ignore = "waits a minute"]
fn a_client_that_stalls_in_a_request_is_let_go() {
    let host = Host::with_zone("");
    let head = format!(
        "PATCH /api/v1/servers/localhost/{PATH} HTTP/1.1\r\nHost: a\r\nX-API-Key: {API_SECRET}\r\n"
    );
    let half_body = format!("{head}Content-Length: 99\r\n\r\n{{");
    let stalled = ["", &head, &half_body].map(|sent| {
        let mut stream = connect(&host);
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.write_all(sent.as_bytes()).unwrap();
        stream
    });
    host.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    let [silent, in_head, in_body] = stalled.map(|it| std::io::read_to_string(it).unwrap());
    assert_eq!([silent, in_head], ["", ""]);
    assert!(in_body.starts_with("HTTP/1.1 408"), "{in_body}");
}

#[test]
fn a_faulty_config_is_named_without_its_secret() {
    let scratch = Scratch::new();
    let check = |tables: &str| {
        scratch.write(
            "c.toml",
            format!("[server]\nlisten = ['127.0.0.1']\nstate-dir = 's'\n{tables}"),
        );
        let output = scratch.zonecast(&["check", "--config", "c.toml"]);
        assert!(
            !output.stderr.contains("sesame") && !output.stderr.contains("4711"),
            "{}",
            output.stderr
        );
        output
    };
    let (api, token) = ("[api]\nlisten = ['192.0.2.1']", "[token.a]\nsecret = 'sesame'");
    check(&format!("{api}\n{token}")).success().says("without TLS").says("short enough to guess");
    check(api).success().says("no token");
    check(&format!("{api}\ntls = true")).exits(1).says("[tls]");
    check(&format!("{api}\npattern = 'p'")).exits(1).says("[pattern.p]");
    check(&format!("{token}\n[token.b]\nsecret = 'sesame'")).exits(1).says("same secret");
    check("[token]\na = { secret = 'sesame', zones = [] }").exits(1).says("matches nothing");
    check("[token]\na = 'sesame'").exits(1);
    check("[token.a]\nsecert = 'sesame'").exits(1).says("secret");
    check("[token.a]\nsecret = sesame").exits(1);
    check("[token.a]\nsecret = 4711").exits(1).says("quotes");
    check(&format!("{token}\nzones = ['a.*.org']")).exits(1).says("out of place");
    check("[alias]\nresolvers = []").exits(1).says("empty");
}

#[test]
fn every_described_operation_exists() {
    let host = Host::with_zone("");
    let description = host.api.with_secret("").get("/api/docs").is(200).json();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|it| it.to_uppercase()) {
            let reply = host.api.send(
                &method,
                &path.replace("{zone_id}", "a.").replace("{id}", "1"),
                &json!({}),
            );
            assert!(
                reply.status != 405 && reply.status < 500 && !reply.text.contains("no such path"),
                "{method} {path}"
            );
        }
    }
    host.api.send("POST", PATH, &Value::Null).is(405);
}

#[test]
#[ignore = "needs openssl and curl"]
fn it_speaks_https() {
    let scratch = Scratch::new();
    let request = "req -x509 -newkey ed25519 -nodes -keyout k.pem -out c.pem -subj /CN=a -addext subjectAltName=IP:127.0.0.1";
    scratch.run("openssl", &Vec::from_iter(request.split(' '))).success();
    let host = Host::start_in(scratch, "tls = true\n[tls]\ncertificate = 'c.pem'\nkey = 'k.pem'");
    let (url, header) =
        (host.api.url().replace("http", "https") + "/api", format!("X-API-Key: {API_SECRET}"));
    host.scratch
        .run("curl", &["-sS", "--noproxy", "*", "--cacert", "c.pem", "-H", &header, &url])
        .success()
        .says("/api/v1");
    assert!(host.api.try_send("GET", "/api", "").is_err());
}
