use super::record::{Coverage, Tsig};
use super::*;
use crate::{Message, Rcode};

const NOW: u64 = 1_800_000_000;
const REQUEST: &[u8] = b"\x12\x34\0\0\0\x01\0\0\0\0\0\0\x01a\0\0\xfc\0\x01";
const REPLY: &[u8] = b"\x12\x34\x84\0\0\x01\0\0\0\0\0\0\x01a\0\0\xfc\0\x01";

fn key(name: &str, algorithm: Algorithm, secret: &[u8]) -> Key {
    Key::new(name.parse().unwrap(), algorithm, secret)
}

fn ours() -> Key {
    key("xfr", Algorithm::Sha256, b"secret")
}

fn check(request: &[u8], key: &Key) -> Result<Signer, Rejection> {
    verify_request(request, REQUEST.len(), |name| (name == key.name()).then_some(key), NOW)
}

fn verify(verifier: &mut Verifier, reply: &[u8]) -> Result<(), ReplyError> {
    verifier.verify(&Message::parse(reply).unwrap(), NOW)
}

fn session(key: &Key) -> (Signer, Verifier) {
    let mut request = REQUEST.to_vec();
    let verifier = sign_request(key, &mut request, NOW);
    (check(&request, key).unwrap(), verifier)
}

fn signed_reply(signer: &mut Signer) -> Vec<u8> {
    let mut reply = REPLY.to_vec();
    signer.sign(&mut reply, 0, NOW);
    assert_eq!(reply.len(), REPLY.len() + signer.wire_len());
    reply
}

/// The record with which we answer a request that `theirs` signed at `time`.
fn rejection(theirs: &Key, time: u64, mac_len: usize) -> (Rcode, Option<Tsig>) {
    let (mut request, mut tsig) = (REQUEST.to_vec(), Tsig::new(theirs, 0x1234, time));
    tsig.sign(theirs.digest(None), &request, Coverage::Variables);
    tsig.mac.resize(mac_len, 0);
    tsig.append(&mut request, 0);
    let Err(rejection) = check(&request, &ours()) else { panic!("the request was accepted") };
    let (rcode, mut reply) = (rejection.rcode(), REPLY.to_vec());
    rejection.append(&mut reply, 0);
    (rcode, Tsig::parse(&reply, REPLY.len()))
}

#[test]
fn each_mac_chains_on_the_one_before() {
    for algorithm in Algorithm::ALL {
        let (mut signer, mut verifier) = session(&key("XFR", algorithm, b"secret"));
        let replies = [(); 3].map(|()| signed_reply(&mut signer));
        assert_eq!(verify(&mut verifier, &replies[0]), Ok(()));
        assert_eq!(verify(&mut verifier, &replies[2]), Err(ReplyError::Invalid(Fault::BADSIG)));
        assert_eq!(verify(&mut verifier, &replies[1]), Ok(()));
        assert_eq!(verify(&mut verifier, &replies[2]), Ok(()));
        assert_eq!(verifier.finish(), Ok(()));
    }
}

#[test]
fn ninety_nine_messages_may_be_unsigned_but_not_the_first_or_last() {
    let (mut signer, mut verifier) = session(&ours());
    assert_eq!(verify(&mut verifier, REPLY), Err(ReplyError::Unsigned));
    let first = signed_reply(&mut signer);
    verify(&mut verifier, &first).unwrap();
    let mut digest = ours().digest(Some(&Tsig::parse(&first, REPLY.len()).unwrap().mac));
    for _ in 0..99 {
        digest.update(REPLY);
        verify(&mut verifier, REPLY).unwrap();
    }
    assert_eq!(verify(&mut verifier, REPLY), Err(ReplyError::Unsigned));
    assert_eq!(verifier.finish(), Err(ReplyError::Unsigned));

    let (mut last, mut tsig) = (REPLY.to_vec(), Tsig::new(&ours(), 0x1234, NOW));
    tsig.sign(digest, &last, Coverage::Timers);
    tsig.append(&mut last, 0);
    assert_eq!(verify(&mut verifier, &last).and(verifier.finish()), Ok(()));
}

#[test]
fn a_wrong_key_or_secret_gets_an_unsigned_reply() {
    for (theirs, fault) in [
        (key("other", Algorithm::Sha256, b"secret"), Fault::BADKEY),
        (key("xfr", Algorithm::Sha512, b"secret"), Fault::BADKEY),
        (key("xfr", Algorithm::Sha256, b"guess"), Fault::BADSIG),
    ] {
        // The time is wrong too, but it is looked at only after the MAC.
        let (rcode, tsig) = rejection(&theirs, 0, theirs.algorithm().mac_len());
        let tsig = tsig.unwrap();
        assert_eq!((rcode, tsig.fault, tsig.mac.len()), (Rcode::NOTAUTH, fault, 0));
    }
}

#[test]
fn a_wrong_time_gets_a_signed_reply_with_both_times() {
    let tsig = rejection(&ours(), NOW - 301, 32).1.unwrap();
    assert_eq!((tsig.fault, tsig.time, tsig.mac.len()), (Fault::BADTIME, NOW - 301, 32));
    assert_eq!(tsig.other, NOW.to_be_bytes()[2..]);
}

#[test]
fn a_truncated_mac_gets_one_as_long_and_an_impossible_size_is_formerr() {
    let (mut request, mut tsig) = (REQUEST.to_vec(), Tsig::new(&ours(), 0x1234, NOW));
    tsig.sign(ours().digest(None), &request, Coverage::Variables);
    tsig.mac.truncate(16);
    tsig.append(&mut request, 0);
    let reply = signed_reply(&mut check(&request, &ours()).unwrap());
    let signed = Tsig::parse(&reply, REPLY.len()).unwrap();
    assert_eq!(signed.mac.len(), 16);
    assert!(signed.matches(
        ours().digest(Some(&tsig.mac)),
        &reply[..REPLY.len()],
        Coverage::Variables
    ));
    for mac_len in [0, 15, 33] {
        assert!(matches!(rejection(&ours(), NOW, mac_len), (Rcode::FORMERR, None)));
    }
}

#[test]
fn a_forwarder_may_change_the_id_and_nothing_else() {
    let mut request = REQUEST.to_vec();
    sign_request(&ours(), &mut request, NOW);
    // The type and length of the record are checked by whoever finds where it starts.
    let framing = [0, 1, 8, 9].map(|offset| REQUEST.len() + b"\x03xfr\0".len() + offset);
    for index in (0..request.len()).filter(|index| !framing.contains(index)) {
        let mut changed = request.clone();
        changed[index] ^= 2;
        assert_eq!(check(&changed, &ours()).is_ok(), index < 2, "byte {index}");
    }
}

#[test]
fn algorithms_read_as_they_print_and_secrets_do_not_print() {
    for algorithm in Algorithm::ALL {
        assert_eq!(algorithm.to_string().to_uppercase().parse(), Ok(algorithm));
    }
    assert_eq!("HMAC-MD5.SIG-ALG.REG.INT".parse(), Ok(Algorithm::Md5));
    assert!("gss-tsig".parse::<Algorithm>().is_err());
    assert_eq!(format!("{:?}", ours()), "Key(xfr., hmac-sha256)");
    assert_ne!(ours(), key("xfr", Algorithm::Sha256, b"other"));
}
