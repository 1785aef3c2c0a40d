//! The fixed part of a message (RFC 1035 §4.1.1), and the codes in it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub id: u16,
    /// The bits named below, with the opcode and the low bits of the rcode.
    pub flags: u16,
    /// How many entries each [`Section`] has.
    pub counts: [u16; 4],
}

impl Header {
    pub const LEN: usize = 12;
    pub const QR: u16 = 0x8000;
    pub const AA: u16 = 0x0400;
    pub const TC: u16 = 0x0200;
    pub const RD: u16 = 0x0100;
    pub const RA: u16 = 0x0080;
    pub const CD: u16 = 0x0010;
    const OPCODE: u16 = 0x7800;

    #[inline]
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (words, _) = message.as_chunks();
        let [id, flags, counts @ ..] = words.first_chunk::<6>()?.map(u16::from_be_bytes);
        Some(Self { id, flags, counts })
    }

    /// The header of an empty NOERROR reply to this request (RFC 6895 §2, RFC 4035 §3.1.6).
    #[inline]
    #[must_use]
    pub fn reply(&self) -> Self {
        let copied = self.flags & (Self::OPCODE | Self::RD | Self::CD);
        Self { id: self.id, flags: Self::QR | copied, counts: [0; 4] }
    }

    #[inline]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn opcode(&self) -> Opcode {
        Opcode(((self.flags & Self::OPCODE) >> 11) as u8)
    }

    /// The rcode without the bits that an OPT record adds.
    #[inline]
    pub fn rcode(&self) -> Rcode {
        Rcode(self.flags & 0xf)
    }

    #[inline]
    pub fn set_rcode(&mut self, rcode: Rcode) {
        self.flags = (self.flags & !0xf) | (rcode.0 & 0xf);
    }

    #[inline]
    pub fn count(&self, section: Section) -> u16 {
        self.counts[section as usize]
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let [questions, answers, authorities, additionals] = self.counts;
        let words = [self.id, self.flags, questions, answers, authorities, additionals];
        let mut bytes = [0; Self::LEN];
        bytes.copy_from_slice(words.map(u16::to_be_bytes).as_flattened());
        bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Question,
    Answer,
    Authority,
    Additional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode(pub u8);

impl Opcode {
    pub const QUERY: Self = Self(0);
    pub const NOTIFY: Self = Self(4);
    pub const UPDATE: Self = Self(5);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(pub u16);

impl Class {
    pub const IN: Self = Self(1);
    pub const CH: Self = Self(3);
    pub const NONE: Self = Self(254);
    pub const ANY: Self = Self(255);
}

/// A response code of twelve bits (RFC 6891 §6.1.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rcode(pub u16);

macro_rules! rcodes {
    ($($name:ident = $code:literal,)*) => {
        impl Rcode {
            $(pub const $name: Self = Self($code);)*

            /// Every code that has a name here.
            pub const NAMED: &[Self] = &[$(Self::$name),*];
        }

        impl std::fmt::Display for Rcode {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.0 {
                    $($code => f.write_str(stringify!($name)),)*
                    code => write!(f, "RCODE{code}"),
                }
            }
        }
    };
}

rcodes! {
    NOERROR = 0,
    FORMERR = 1,
    SERVFAIL = 2,
    NXDOMAIN = 3,
    NOTIMP = 4,
    REFUSED = 5,
    YXDOMAIN = 6,
    YXRRSET = 7,
    NXRRSET = 8,
    NOTAUTH = 9,
    NOTZONE = 10,
    BADVERS = 16,
    BADCOOKIE = 23,
}
