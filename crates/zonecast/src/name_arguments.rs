//! Lets every argument that is a name be typed as an international one.

use clap::builder::ValueParser;
use clap::{Arg, Command};
use wire::{NameBuf, ZoneName};

pub(crate) fn with_international_names(command: Command) -> Command {
    command.mut_args(with_parser).mut_subcommands(with_international_names)
}

fn with_parser(argument: Arg) -> Arg {
    let (name, zone) = (ValueParser::new(parse_name), ValueParser::new(parse_zone));
    let own = argument.get_value_parser().type_id();
    match [name, zone].into_iter().find(|parser| parser.type_id() == own) {
        Some(parser) => argument.value_parser(parser),
        None => argument,
    }
}

/// A label's bytes stay as they are if they are written as `\DDD`.
pub(crate) fn parse_name(text: &str) -> Result<NameBuf, String> {
    let name = text.parse::<NameBuf>().map_err(|error| error.to_string())?;
    if text.is_ascii() {
        return Ok(name);
    }
    let form = name.to_ascii_form().map(|it| NameBuf::from(&*it));
    form.ok_or_else(|| {
        r"this is no international name (UTS #46); give its `xn--` form, or its bytes as \DDD"
            .into()
    })
}

pub(crate) fn parse_zone(text: &str) -> Result<ZoneName, String> {
    let (apex, view) = ZoneName::split_text(text);
    Ok(ZoneName::new(parse_name(apex)?, view))
}
