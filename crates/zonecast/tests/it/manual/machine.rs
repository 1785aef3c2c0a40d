//! A folder, and perhaps a daemon, in which a page's example is followed as a reader would.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use testkit::{DEADLINE, Daemon, Scratch, binary, free_port, loopback, run};

use super::markdown::{Block, Step, checkout};

const CONFIG: &str = "zonecast.toml";
/// Programs that plain `cargo test` cannot count on.
const OUTSIDE_TOOLS: [&str; 5] = ["dig", "kdig", "nsupdate", "curl", "softhsm2-util"];
/// Commands that only look, and are repeated while a transfer may still be under way.
const OBSERVATIONS: [&str; 3] = ["dig ", "zonecast ctl zonestatus", "zonecast ctl digest"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tools {
    /// Commands of the outside tools are skipped.
    OnlyZonecast,
    All,
}

pub(super) struct Machine {
    daemon: Option<Daemon>,
    pub(super) scratch: Scratch,
    port: u16,
    tools: Tools,
    /// Text in the page, and what stands for it here.
    replacements: Vec<(String, String)>,
}

impl Machine {
    /// A folder that holds a copy of the checkout's `zones/`.
    pub(super) fn new(tools: Tools) -> Self {
        let scratch = Scratch::new();
        for file in fs::read_dir(checkout().join("zones")).unwrap().map(Result::unwrap) {
            let name = format!("zones/{}", file.file_name().display());
            scratch.write(name, fs::read(file.path()).unwrap());
        }
        scratch.write(CONFIG, "");
        let mut machine =
            Self { daemon: None, scratch, port: free_port(), tools, replacements: Vec::new() };
        machine.replace("192.0.2.0/24", "127.0.0.0/8");
        machine
    }

    pub(super) fn address(&self) -> String {
        loopback(self.port).to_string()
    }

    pub(super) fn replace(&mut self, in_page: &str, here: &str) {
        self.replacements.push((in_page.into(), here.into()));
    }

    pub(super) fn start(&mut self, config: &str) {
        let config = self.localised(config);
        assert_only_loopback(&config);
        self.daemon = Some(Daemon::start_on(&self.scratch, self.port, &config));
    }

    pub(super) fn daemon(&self) -> &Daemon {
        self.daemon.as_ref().expect("no daemon was started")
    }

    pub(super) fn config(&self) -> String {
        self.scratch.read(CONFIG)
    }

    /// Adds each `toml` block to the config, and runs each `console` or `sh` block.
    pub(super) fn follow(&mut self, blocks: &[&Block]) {
        assert!(!blocks.is_empty(), "the page has lost this example");
        for block in blocks {
            match &*block.language {
                "toml" => self.add_to_config(&block.text),
                "console" => block.steps().iter().for_each(|step| self.run_step(step)),
                "sh" => {
                    for command in block.command_lines() {
                        self.run_step(&Step { command, output: Vec::new() });
                    }
                }
                other => {
                    panic!("line {}: the page's setup must save the {other} block", block.line)
                }
            }
        }
    }

    fn add_to_config(&self, toml: &str) {
        let config = format!("{}\n{}", self.config(), self.localised(toml));
        if self.daemon.is_some() {
            assert_only_loopback(&config);
        }
        self.scratch.write(CONFIG, config);
    }

    fn run_step(&mut self, Step { command, output }: &Step) {
        let command = self.localised(command).replace("cargo run --release --", "zonecast");
        let program = command.split(' ').next().unwrap_or_default();
        if self.tools == Tools::OnlyZonecast && OUTSIDE_TOOLS.contains(&program) {
            return;
        }
        assert_stays_in_folder(&command);
        if let Some(arguments) = command.strip_prefix("zonecast serve ") {
            assert!(!arguments.contains("--config"), "the page's setup must start this daemon");
            let daemon = Daemon::serve(&self.scratch, &arguments.split(' ').collect::<Vec<_>>());
            (self.port, self.daemon) = (daemon.port(), Some(daemon));
            return;
        }
        let may_repeat = OBSERVATIONS.iter().any(|start| command.starts_with(start));
        let start = Instant::now();
        loop {
            let (code, printed) = self.shell(&command);
            if code == Some(0) && shows(output, &printed) {
                return;
            }
            assert!(
                may_repeat && start.elapsed() < DEADLINE,
                "`{command}` exited with {code:?} and printed:\n{printed}\nThe page shows:\n{}",
                output.join("\n")
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Gives the exit status, and both output streams. Clients reach this machine's daemon.
    fn shell(&self, command: &str) -> (Option<i32>, String) {
        let port = self.port;
        let script = format!(
            "exec 2>&1\ndig() {{ command dig -p {port} \"$@\"; }}\n\
             nsupdate() {{ command nsupdate -p {port} \"$@\"; }}\n{}",
            command.replace(" -p 5300 ", " ")
        );
        let path =
            format!("{}:{}", binary().parent().unwrap().display(), env::var("PATH").unwrap());
        let mut shell = self.scratch.command("sh");
        shell.args(["-c", &script]).env("PATH", path).env("no_proxy", "127.0.0.1");
        shell.env("SOFTHSM2_CONF", self.scratch.join("softhsm.conf"));
        // A daemon without a config has its socket where `ctl` looks by default.
        if self.scratch.join("control.sock").exists() {
            shell.env("ZONECAST_SOCKET", self.scratch.join("control.sock"));
        }
        let output = run(&mut shell);
        (output.code, output.stdout)
    }

    fn localised(&self, text: &str) -> String {
        self.replacements.iter().fold(text.into(), |text, (from, to)| text.replace(from, to))
    }
}

/// A page's commands are written for a real server, and the tests may run as root.
fn assert_stays_in_folder(command: &str) {
    for word in command.split([' ', '\n', '(', '=', '"', '\'', '<', '>']) {
        let is_outside = word.starts_with(['/', '~']) || ["sudo", "systemctl"].contains(&word);
        let is_client = ["dig", "kdig", "nsupdate", "curl"].contains(&word);
        assert!(!is_outside, "`{command}`: the page's setup must replace {word}");
        assert!(!is_client || command.contains("127.0.0.1"), "`{command}` would leave loopback");
    }
}

/// A daemon sends to the addresses in its config, so a page's own must all have been replaced.
fn assert_only_loopback(config: &str) {
    for text in config.split(['"', '\'']) {
        let address = text.parse::<SocketAddr>().map(|address| address.ip());
        if let Ok(address) = address.or_else(|_| text.parse::<IpAddr>()) {
            assert!(address.is_loopback(), "the page's setup must replace {text}");
        }
    }
}

/// Whether `printed` has the `expected` lines in their order, whatever the spacing.
fn shows(expected: &[String], printed: &str) -> bool {
    let spaced = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut lines = printed.lines().map(spaced);
    let mut patterns = expected.iter().map(|line| spaced(line)).filter(|line| !line.is_empty());
    patterns.all(|pattern| lines.any(|line| matches(&pattern, &line)))
}

/// `…` in the pattern matches any text.
fn matches(pattern: &str, line: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('…') else { return pattern == line };
    line.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|skip| rest.get(skip..)).any(|rest| matches(pattern, rest))
    })
}

#[test]
fn output_must_have_the_lines_of_the_page_in_order() {
    let page = ["a: …, serial 2".to_string(), "  b".into()];
    assert!(shows(&page, "first\na:  loaded, serial 2\nb\n"));
    assert!(!shows(&page, "a: loaded, serial 21\nb\n"));
    assert!(!shows(&page, "b\na: loaded, serial 2\n"));
}
