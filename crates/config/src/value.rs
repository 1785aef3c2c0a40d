//! The kinds of value that several keys take.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Longer than any timer of the DNS, and short enough that adding it to a time cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(i32::MAX as u64);

/// An IP address, with or without a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    socket: SocketAddr,
    has_port: bool,
}

impl Address {
    pub const DNS_PORT: u16 = 53;
    pub const TLS_PORT: u16 = 853;

    pub fn or_port(mut self, port: u16) -> SocketAddr {
        if !self.has_port {
            self.socket.set_port(port);
        }
        self.socket
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(socket) = text.parse() {
            return Ok(Self { socket, has_port: true });
        }
        let socket = format!("{text}:0").parse().or_else(|_| format!("[{text}]:0").parse());
        socket.map(|socket| Self { socket, has_port: false }).map_err(|_| {
            format!("`{text}` is no IP address; write 192.0.2.1, 192.0.2.1:53 or [2001:db8::1]:53")
        })
    }
}

/// An address or a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Prefix(pub(crate) IpNet);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let net = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        net.map(|net| Self(net.trunc())).map_err(|_| {
            format!("`{text}` is no address or prefix; write 192.0.2.1 or 2001:db8::/32")
        })
    }
}

/// A share from 0% to 100%.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Percent {
    millionths: u32,
}

impl Percent {
    pub const HALF: Self = Self { millionths: 500_000 };

    /// Whether `part` is at least this share of `whole`.
    pub fn is_reached_by(self, part: u64, whole: u64) -> bool {
        u128::from(part) * 1_000_000 >= u128::from(whole) * u128::from(self.millionths)
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        (number.filter(|number| (0.0..=100.0).contains(number)))
            .map(|number| Self { millionths: (number * 1e4).round() as u32 })
            .ok_or_else(|| format!(r#"`{text}` is no share; write "0%" to "100%""#))
    }
}

impl Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.millionths) / 1e4)
    }
}

/// How much of a zone one version may lose without `approve`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MaxShrink {
    Off,
    At(Percent),
}

impl FromStr for MaxShrink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "off" => Ok(Self::Off),
            _ => text.parse().map(Self::At).map_err(|error| format!(r#"{error}, or "off""#)),
        }
    }
}

/// A duration: `"30s"`, `"14d"`, or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DurationValue(pub(crate) Duration);

impl FromStr for DurationValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = text.parse().map(Duration::from_secs).or(humantime::parse_duration(text));
        match time {
            Ok(time) if time <= MAX_DURATION => Ok(Self(time)),
            Ok(_) => Err(format!("`{text}` is too long; a duration may be 68 years at most")),
            Err(_) => Err(format!(r#"`{text}` is no duration; write "30s", "5m", "1h" or "14d""#)),
        }
    }
}

/// A size: `"64MiB"`, or a number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SizeValue(pub(crate) u64);

impl FromStr for SizeValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (text.parse().map(|size: ByteSize| Self(size.as_u64())))
            .map_err(|_| format!(r#"`{text}` is no size; write "512KiB", "64MiB" or "2GiB""#))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct AnchorValue(pub(crate) dnssec::TrustAnchor);

impl FromStr for AnchorValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

macro_rules! deserialize_from_text {
    ($($type:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::value::parsed(from)
            }
        }
    )*};
}
pub(crate) use deserialize_from_text;

deserialize_from_text!(Address, Prefix, Percent, MaxShrink, DurationValue, SizeValue, AnchorValue);

/// Reads a string, or a number as its digits, through [`FromStr`].
pub(crate) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<T, D::Error> {
    struct Text<T>(PhantomData<T>);

    impl<T: FromStr<Err: Display>> Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }

        fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    from.deserialize_any(Text(PhantomData))
}

/// Reads a table, or a string that stands for the table with its main key alone.
pub(crate) fn table_or_text<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + FromStr<Err: Display>,
{
    struct Either<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de> + FromStr<Err: Display>> Visitor<'de> for Either<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table or a string")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::deserialize(MapAccessDeserializer::new(map))
        }
    }

    from.deserialize_any(Either(PhantomData))
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    match DurationValue::deserialize(from)? {
        DurationValue(Duration::ZERO) => Err(Error::custom("this duration may not be zero")),
        DurationValue(time) => Ok(time),
    }
}

pub(crate) fn duration_or_zero<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    Ok(DurationValue::deserialize(from)?.0)
}

/// Reads a list of addresses whose port defaults to `PORT`.
pub(crate) fn addresses<'de, const PORT: u16, D: Deserializer<'de>>(
    from: D,
) -> Result<Vec<SocketAddr>, D::Error> {
    Ok(Vec::<Address>::deserialize(from)?.into_iter().map(|given| given.or_port(PORT)).collect())
}

pub(crate) fn prefixes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<IpNet>, D::Error> {
    Ok(Vec::<Prefix>::deserialize(from)?.into_iter().map(|prefix| prefix.0).collect())
}

/// Reads a number from `MIN` to `MAX`.
pub(crate) fn within<'de, const MIN: i64, const MAX: i64, D: Deserializer<'de>, T: TryFrom<i64>>(
    from: D,
) -> Result<T, D::Error> {
    let number = i64::deserialize(from)?;
    (T::try_from(number).ok().filter(|_| (MIN..=MAX).contains(&number)))
        .ok_or_else(|| Error::custom(format!("{number} is out of range; give {MIN} to {MAX}")))
}

/// Makes relative paths start at `folder`.
pub(crate) fn resolve_paths<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a mut PathBuf>) {
    for path in paths {
        *path = folder.join(&*path);
    }
}
