//! Why work with a token failed, which decides what is done about it.

use cryptoki::context::Function;
use cryptoki::error::{Error as Pkcs11Error, RvError};

use super::deadline::CallError;

pub(super) type Outcome<T> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("its module is not initialised")]
    NotInitialised,
    /// Some modules find a token that has come back only when they are initialised.
    #[error("{0}")]
    TokenLost(String),
    #[error("it allows no more sessions; close other programs that use it")]
    NoFreeSession,
    /// A new session may do better.
    #[error("{0}")]
    Session(String),
    /// Another attempt would end the same way.
    #[error("{0}")]
    Final(String),
}

impl From<Pkcs11Error> for Failure {
    fn from(error: Pkcs11Error) -> Self {
        use RvError::*;
        let text = error.to_string();
        let Pkcs11Error::Pkcs11(code, function) = error else { return Self::Session(text) };
        match (code, function) {
            (CryptokiNotInitialized, _) => Self::NotInitialised,
            (SessionCount, _) => Self::NoFreeSession,
            (TokenWriteProtected, _) => Self::Final(
                "it is write-protected; lift the protection to generate a key in it".into(),
            ),
            (DeviceError | DeviceRemoved | GeneralError, _)
            | (SlotIdInvalid | TokenNotPresent | TokenNotRecognized, _)
            | (_, Function::GetSlotList | Function::OpenSession) => Self::TokenLost(text),
            _ => Self::Session(text),
        }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::Final(error.to_string())
    }
}
