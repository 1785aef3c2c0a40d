//! Keys, signer, verifier, denial chains and ZONEMD.
