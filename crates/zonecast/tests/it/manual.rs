//! The manual, read from its Markdown. `docs/contributing.md` gives the conventions.

mod examples;
mod machine;
mod markdown;

use std::fs;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use config::Config;
use testkit::{Scratch, TSIG_SECRET};

use self::markdown::{Page, checkout};

/// Values for the placeholders that the command line would reject as they stand.
const PLACEHOLDERS: &[(&[&str], &str)] = &[
    (&["N", "SERIAL", "TAG", "OLD_TAG", "NEW_TAG"], "1"),
    (&["TIME", "YYYYMMDDHHMMSS"], "20260131235959"),
    (&["TYPE"], "A"),
    (&["COMMAND"], "check"),
    (&["VERB"], "status"),
];

#[test]
fn every_toml_block_is_a_valid_config_without_a_secret() {
    assert_no_faults(|page| {
        let blocks = page.blocks.iter().filter(|block| block.language == "toml");
        blocks.map(|block| (block.line, load_config(&block.text))).collect()
    });
}

#[test]
fn every_command_parses() {
    let command_line = zonecast::command_line();
    assert_no_faults(|page| {
        let mut results = Vec::new();
        for block in &page.blocks {
            for command in block.command_lines().iter().flat_map(|line| zonecast_commands(line)) {
                results.push((block.line, parse_command(&command, Arguments::Complete)));
            }
        }
        for (line, span) in page.code_spans() {
            // Prose often leaves out the program's name, as in `ctl reload`. `key = "xfr"` is TOML.
            let is_subcommand = span.split_once(' ').is_some_and(|(first, rest)| {
                command_line.find_subcommand(first).is_some() && !rest.starts_with('=')
            });
            let span = if is_subcommand { format!("zonecast {span}") } else { span.into() };
            for command in zonecast_commands(&span) {
                results.push((line, parse_command(&command, Arguments::MayBeMissing)));
            }
        }
        results
    });
}

#[test]
fn every_link_resolves() {
    assert_no_faults(|page| {
        page.links().map(|(line, target)| (line, resolve_link(page, target))).collect()
    });
}

#[test]
fn every_source_path_exists() {
    assert_no_faults(|page| {
        let paths = page.code_spans().filter(|(_, span)| span.starts_with("crates/"));
        let exists = |path: &str| match checkout().join(path).exists() {
            true => Ok(()),
            false => Err(format!("there is no {path}")),
        };
        let exact_paths = paths.filter(|(_, path)| !path.contains('*'));
        exact_paths.map(|(line, path)| (line, exists(path))).collect()
    });
}

/// `check` gives a line number and a result for each thing that it finds in a page.
#[track_caller]
fn assert_no_faults(check: impl Fn(&Page) -> Vec<(usize, Result<(), String>)>) {
    let (mut checked, mut faults) = (0, Vec::new());
    for page in Page::all() {
        for (line, result) in check(&page) {
            checked += 1;
            faults.extend(result.err().map(|fault| format!("{}:{line}: {fault}", page.path)));
        }
    }
    assert!(checked >= 10, "only {checked} examples were found, so the Markdown is misread");
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Reads a block as a config, beside the keys and files that it names. Nothing is sent.
fn load_config(block: &str) -> Result<(), String> {
    if values_of("secret", block).next().is_some() {
        return Err("this shows a secret; use `zonecast key tsig` or a `secret-file`".into());
    }
    let scratch = Scratch::new();
    let mut text = block.replace("\"/etc/zonecast/", "\"");
    let first = text.lines().find(|line| !line.is_empty() && !line.starts_with('#'));
    if first.is_some_and(|line| !line.starts_with('[') && !line.starts_with("include ")) {
        text.insert_str(0, "[[zone]]\nname = 'example.org'\nfile = 'example.org.zone'\n");
    }
    for key in values_of("key", block) {
        let table = format!("[key.{key}]");
        if !key.contains(['.', '/']) && !text.contains(&table) {
            text += &format!("{table}\nsecret = '{TSIG_SECRET}'\n");
        }
    }
    for (setting, content) in
        [("secret-file", TSIG_SECRET), ("cookie-secret-file", &"0".repeat(32))]
    {
        for file in values_of(setting, &text).filter(|file| !file.starts_with('/')) {
            scratch.write(file, content);
        }
    }
    let config = Config::from_text(&scratch.join("zonecast.toml"), &text);
    config.map(drop).map_err(|errors| errors.to_string())
}

/// The strings that `setting = "…"` gives anywhere in `toml`.
fn values_of<'a>(setting: &str, toml: &'a str) -> impl Iterator<Item = &'a str> {
    let pieces: Vec<_> = toml.split(['"', '\'']).collect();
    let is_setting = |before: &str| {
        let name = before.trim_end().strip_suffix('=').map(str::trim_end);
        name.and_then(|name| name.rsplit([' ', '\n', '{', ',']).next()) == Some(setting)
    };
    let values: Vec<_> =
        pieces.windows(2).filter(|pair| is_setting(pair[0])).map(|pair| pair[1]).collect();
    values.into_iter()
}

/// The words of each `zonecast` command in a line of shell, without redirections and comments.
fn zonecast_commands(line: &str) -> Vec<Vec<String>> {
    let line = line.split(" #").next().unwrap_or_default();
    let line = line.replace("cargo run --release --", "zonecast").replace("\\|", "|");
    let commands = line.split(['(', ')', ';', '&', '|']).filter_map(|command| {
        let words: Vec<_> = command.split_whitespace().collect();
        let words = match words[..] {
            ["sudo", "-u", _, ..] => &words[3..],
            ["sudo", ..] => &words[1..],
            _ => &words,
        };
        let arguments = words.iter().take_while(|word| !word.contains(['<', '>']));
        (words.first() == Some(&"zonecast"))
            .then(|| arguments.map(|word| example_of(word)).collect())
    });
    commands.collect()
}

/// An argument that a word of a synopsis, such as `[SERIAL]` or `ZONE...`, stands for.
fn example_of(word: &str) -> String {
    let word = word.trim_matches(['[', ']', '"', '\'']).trim_end_matches("...");
    if word.starts_with('$') {
        // Whatever the shell would put here, a number passes for it as a name, a path or a serial.
        return "1".into();
    }
    let placeholder = PLACEHOLDERS.iter().find(|(names, _)| names.contains(&word));
    placeholder.map_or(word, |(_, value)| value).into()
}

#[derive(PartialEq)]
enum Arguments {
    Complete,
    MayBeMissing,
}

fn parse_command(words: &[String], arguments: Arguments) -> Result<(), String> {
    let Err(error) = zonecast::command_line().try_get_matches_from(words) else { return Ok(()) };
    let is_incomplete = match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => return Ok(()),
        ErrorKind::MissingRequiredArgument
        | ErrorKind::MissingSubcommand
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => true,
        // A flag without its value.
        ErrorKind::InvalidValue => {
            error.get(ContextKind::InvalidValue) == Some(&ContextValue::String(String::new()))
        }
        _ => false,
    };
    if is_incomplete && arguments == Arguments::MayBeMissing {
        return Ok(());
    }
    Err(format!("`{}`: {}", words.join(" "), error.to_string().lines().next().unwrap_or_default()))
}

fn resolve_link(page: &Page, target: &str) -> Result<(), String> {
    if target.contains("://") {
        return Ok(());
    }
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let own_path = checkout().join(&page.path);
    let path = if file.is_empty() { own_path } else { own_path.with_file_name(file) };
    fs::metadata(&path).map_err(|error| format!("{target}: {error}"))?;
    if anchor.is_empty() || Page::read(&path.to_string_lossy()).anchors().any(|own| own == anchor) {
        Ok(())
    } else {
        Err(format!("{target}: there is no such heading"))
    }
}
