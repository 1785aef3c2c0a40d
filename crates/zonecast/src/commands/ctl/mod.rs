//! `zonecast ctl`: sends one verb to the daemon, and prints its reply.

mod backup;
mod plan;
mod render;

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};

use anyhow::Context;
use diagnostic::Diagnostic;
use serde_json::Value;
use server::control::{Addition, Request, Verb};

use crate::name_arguments::parse_zone;
use crate::terminal::{self, Failure, Format};

/// Control a running daemon
///
/// A verb returns when its work is done, and exits with 1 if any of it failed, or with 3 if no
/// daemon runs.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The daemon's control socket [default: $ZONECAST_SOCKET, the user's, then the system's]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Find the socket in this config
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Queue the work, and return at once
    #[arg(long, global = true)]
    no_wait: bool,
    #[command(flatten)]
    format: Format,
    #[command(subcommand)]
    verb: Verb,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut daemon = BufReader::new(connect(&args)?);
    let Args { mut verb, no_wait, format, .. } = args;
    let is_input_good = complete(&mut verb)?;
    let request = Request { verb, no_wait };
    send(daemon.get_mut(), &request)?;

    let mut reply = match request.verb {
        Verb::Dump { .. } => receive_dump(&mut daemon, format)?,
        _ => receive(&mut daemon)?,
    };
    if matches!(request.verb, Verb::Stop | Verb::Upgrade) && !no_wait && reply["ok"] == true {
        // The connection ends with the process, perhaps by a reset.
        let _ = daemon.skip_until(b'\n');
    }
    if let Verb::Backup { dir } = &request.verb {
        backup::check_visible(dir, &mut reply);
    }
    let is_ok = reply["ok"] == true;
    if format.json {
        format.print(&reply, |_| Ok(()))?;
    }
    match reply["error"].as_str() {
        Some(error) if error.starts_with("error: ") => terminal::note(error),
        Some(error) => terminal::note(format_args!("error: {error}")),
        None if format.json => {}
        None => render::reply(&request.verb, reply)?,
    }
    if is_ok && is_input_good { Ok(()) } else { Err(Failure::Reported.into()) }
}

/// The daemon's reply, or nothing if no daemon runs.
pub(super) fn ask(socket: &Path, verb: Verb) -> anyhow::Result<Option<Value>> {
    let Some(mut daemon) = open(socket)? else { return Ok(None) };
    send(&mut daemon, &Request { verb, no_wait: false })?;
    receive(&mut BufReader::new(daemon)).map(Some)
}

fn send(daemon: &mut UnixStream, request: &Request) -> anyhow::Result<()> {
    let line = serde_json::to_string(request)? + "\n";
    daemon.write_all(line.as_bytes()).context("cannot send to the daemon")
}

fn open(path: &Path) -> anyhow::Result<Option<UnixStream>> {
    match UnixStream::connect(path) {
        Ok(stream) => Ok(Some(stream)),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(None)
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            anyhow::bail!("only the daemon's user and group may open {}", path.display())
        }
        Err(error) => Err(error).context(format!("cannot open {}", path.display())),
    }
}

fn connect(args: &Args) -> anyhow::Result<UnixStream> {
    let from_environment = std::env::var_os("ZONECAST_SOCKET").filter(|path| !path.is_empty());
    let places: Vec<PathBuf> = match (&args.socket, &args.config, from_environment) {
        (Some(socket), ..) => vec![socket.clone()],
        (_, Some(file), _) => vec![config::control_socket_of(file)?],
        // Whoever names a daemon does not mean any other.
        (.., Some(socket)) => vec![socket.into()],
        _ => config::user_control_socket()
            .into_iter()
            .chain([config::SYSTEM_CONTROL_SOCKET.into()])
            .collect(),
    };
    for path in &places {
        if let Some(stream) = open(path)? {
            return Ok(stream);
        }
    }
    let places: Vec<_> = places.iter().map(|path| path.display().to_string()).collect();
    let message = format!(
        "no daemon answers at {}; start `zonecast serve`, or name its socket with --socket or --config",
        places.join(" or ")
    );
    Err(Failure::NoDaemon(message).into())
}

/// Adds what only this process can know. Tells whether all of standard input made sense.
fn complete(verb: &mut Verb) -> anyhow::Result<bool> {
    match verb {
        Verb::Backup { dir: path } | Verb::Plan { file: Some(path), .. } => {
            *path = path::absolute(&*path)?
        }
        Verb::Addzones { zones } => {
            return read_lines(zones, |words| match *words {
                [zone, pattern] => {
                    Ok(Addition { zone: parse_zone(zone)?, pattern: pattern.into() })
                }
                _ => Err("a line must be a zone and a pattern".into()),
            });
        }
        Verb::Delzones { zones } => {
            return read_lines(zones, |words| match *words {
                [zone] => parse_zone(zone),
                _ => Err("a line must be one zone".into()),
            });
        }
        _ => {}
    }
    Ok(true)
}

/// A bad line is reported, and the others still count.
fn read_lines<T>(
    items: &mut Vec<T>,
    parse: impl Fn(&[&str]) -> Result<T, String>,
) -> anyhow::Result<bool> {
    let text = io::read_to_string(io::stdin()).context("cannot read standard input")?;
    let mut is_good = true;
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let words: Vec<_> =
            line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        match (!words.is_empty()).then(|| parse(&words)) {
            Some(Err(what)) => {
                let error = Diagnostic::error(what, "").in_file(Path::new("standard input"));
                terminal::note(error.on_line(number, Some(line.into())));
                is_good = false;
            }
            item => items.extend(item.and_then(Result::ok)),
        }
    }
    Ok(is_good)
}

fn receive(daemon: &mut impl BufRead) -> anyhow::Result<Value> {
    let mut line = String::new();
    daemon.read_line(&mut line).context("cannot hear the daemon")?;
    anyhow::ensure!(line.ends_with('\n'), "the daemon stopped before it replied");
    serde_json::from_str(&line).context("the reply is not a zonecast's")
}

/// Prints the text as it comes. Under `--json`, it becomes the reply's list of records.
fn receive_dump(daemon: &mut impl BufRead, format: Format) -> anyhow::Result<Value> {
    let (mut last, mut kept) = (Ok(serde_json::json!({ "ok": true })), String::new());
    terminal::print(|out| {
        loop {
            let part = receive(daemon);
            match part.as_ref().ok().and_then(|part| part["text"].as_str()) {
                Some(text) if format.json => kept.push_str(text),
                Some(text) => out.write_all(text.as_bytes())?,
                None => {
                    last = part;
                    return Ok(());
                }
            }
        }
    })?;
    let mut reply = last?;
    if format.json {
        reply["records"] = kept.lines().collect();
    }
    Ok(reply)
}
