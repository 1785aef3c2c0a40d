//! Which certificates a secondary and its primary trust: `ca`, `client-ca` and `pins`.

use testkit::{Daemon, Output, Scratch, free_port};

use super::{ZONE, start_primary, zone_config};

/// A primary that serves TLS with `server.pem`, and a secondary that knows its folder.
struct Pair {
    folder: Scratch,
    port: u16,
    secondary: Daemon,
    _primary: Daemon,
}

impl Pair {
    fn start(folder: &Scratch, more: &str) -> Self {
        let port = free_port();
        let config = format!(
            "allow-transfer = [{{ key = 'xfr' }}]\n[tls]\nlisten = ['127.0.0.1:{port}']\n\
             certificate = 'server.pem'\nkey = 'server.key'\n{more}"
        );
        let _primary = start_primary(folder, "", &config);
        Self {
            folder: folder.clone(),
            port,
            secondary: Daemon::start(&Scratch::new(), ""),
            _primary,
        }
    }

    /// Gives the secondary this `tls` table, in which `~` is the primary's folder.
    fn reconfig(&self, tls: &str) -> Output {
        let (tls, port) = (tls.replace('~', self.folder.path().to_str().unwrap()), self.port);
        let primary = format!("address = '127.0.0.1:{port}', key = 'xfr', tls = {{ {tls} }}");
        self.secondary.configure(&zone_config(&format!("primaries = [{{ {primary} }}]")));
        self.secondary.ctl(&["reconfig"])
    }

    fn transfer(&self, tls: &str) -> Output {
        self.reconfig(tls).success();
        self.secondary.ctl(&["force_transfer", ZONE])
    }
}

fn shell(folder: &Scratch, command: &str) -> String {
    folder.run("sh", &["-ec", command]).success().stdout.trim().into()
}

/// Writes `FILE.pem` and `FILE.key` as openssl does by default: marked as a CA, with no SAN.
fn certify(folder: &Scratch, file: &str, more: &str) {
    let request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ns.test";
    shell(folder, &format!("{request} -keyout {file}.key -out {file}.pem {more}"));
}

/// The command of docs/tls.md.
fn pin(folder: &Scratch, file: &str) -> String {
    let hash = "openssl pkey -pubin -outform der | openssl dgst -sha256 -binary | base64";
    shell(folder, &format!("openssl x509 -in {file}.pem -pubkey -noout | {hash}"))
}

#[test]
#[ignore = "needs openssl"]
fn a_self_signed_certificate_is_trusted_as_that_one_certificate() {
    let folder = Scratch::new();
    ["server", "client", "other"].into_iter().for_each(|file| certify(&folder, file, ""));
    let pair = Pair::start(&folder, "client-ca = 'client.pem'");
    let transfer = |tls: &str, own: &str| {
        pair.transfer(&format!("{tls}, certificate = '~/{own}.pem', key = '~/{own}.key'"))
    };
    transfer("ca = '~/other.pem'", "client").exits(1).says("UnknownIssuer");
    transfer("ca = '~/server.pem', name = 'ns.tes'", "client").exits(1).says("name");
    transfer("ca = '~/server.pem'", "other").exits(1);
    assert_eq!(pair.secondary.client().serial(ZONE), None);
    transfer("ca = '~/server.pem'", "client").success();
    transfer("ca = '~/server.pem', name = 'NS.test.'", "client").success();
    assert_eq!(pair.secondary.client().serial(ZONE), Some(1));
}

#[test]
#[ignore = "needs openssl"]
fn an_expired_certificate_passes_only_by_its_pin() {
    let folder = Scratch::new();
    certify(&folder, "server", "");
    folder.write("index", "");
    folder.write("ca.cnf", "[ca]\ndefault_ca=ca\ndatabase=index\nserial=serial\npolicy=p\n[p]\nCN=supplied\n[e]\nbasicConstraints=CA:TRUE\n");
    shell(
        &folder,
        "openssl req -new -key server.key -subj /CN=ns.test -out request
         openssl ca -batch -config ca.cnf -selfsign -keyfile server.key -in request -outdir . \
           -rand_serial -md default -extensions e -notext -out server.pem \
           -startdate 20200101000000Z -enddate 20210101000000Z",
    );
    let pair = Pair::start(&folder, "");
    pair.transfer("ca = '~/server.pem'").exits(1).says("expired");
    pair.transfer(&format!("pins = ['{}']", pin(&folder, "server"))).success();
}

#[test]
#[ignore = "needs openssl"]
fn a_pin_matches_the_peers_key_or_its_issuers() {
    let folder = Scratch::new();
    ["issuer", "other", "bystander"].into_iter().for_each(|file| certify(&folder, file, ""));
    let issued = "-CA issuer.pem -CAkey issuer.key -subj /CN=server \
                  -addext subjectAltName=DNS:ns.test -addext basicConstraints=CA:FALSE";
    certify(&folder, "server", issued);
    shell(&folder, "cat issuer.pem bystander.pem >>server.pem");
    let pair = Pair::start(&folder, "");
    let [own, issuer, other, bystander] =
        ["server", "issuer", "other", "bystander"].map(|file| pin(&folder, file));

    pair.transfer(&format!("pins = ['{other}', '{own}']")).success();
    pair.transfer(&format!("pins = ['{issuer}'], name = 'ns.test'")).success();
    pair.transfer(&format!("pins = ['{own}'], ca = '~/issuer.pem'")).success();
    for (tls, cause) in [
        (format!("pins = ['{other}']"), "`pins`"),
        (format!("pins = ['{other}'], ca = '~/issuer.pem', name = 'ns.test'"), "`pins`"),
        (format!("pins = ['{own}'], ca = '~/other.pem'"), "certificate"),
        (format!("pins = ['{own}'], name = 'other.test'"), "name"),
        (format!("pins = ['{issuer}']"), "name"),
        (format!("pins = ['{bystander}'], name = 'ns.test'"), "certificate"),
    ] {
        pair.transfer(&tls).exits(1).says(cause);
    }
    pair.reconfig("pins = ['c2hvcnQ=']").exits(1).says("44 characters of base64");
}
