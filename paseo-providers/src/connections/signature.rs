//! HMAC-SHA256 signatures, checked in constant time.

use std::time::Duration;

use axum::http::HeaderMap;
use hmac::{Hmac, KeyInit, Mac};
use paseo_engine::Time;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::service::Rejection;

/// How far a signed timestamp may be from now.
pub(super) const REPLAY_WINDOW: Duration = Duration::from_secs(300);

pub(super) fn mac(key: &[u8], parts: &[&[u8]]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().fold(mac, Mac::chain_update)
}

pub(super) fn sign(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    mac(key, parts).finalize().into_bytes().into()
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
}

/// Checks a signature that is written as `prefix` and hexadecimal digits, and returns a hash of it.
///
/// The hash is of the decoded bytes, so that respelling the digits in capitals does not make a copy look new.
pub(super) fn check_hex(
    secret: &SecretString,
    signature: Option<&str>,
    prefix: &str,
    signed: &[&[u8]],
) -> Result<String, Rejection> {
    let digits = signature.and_then(|signature| signature.strip_prefix(prefix)).ok_or(Rejection::Signature)?;
    let tag = hex::decode(digits).map_err(|_| Rejection::Signature)?;
    mac(secret.expose_secret().as_bytes(), signed).verify_slice(&tag).map_err(|_| Rejection::Signature)?;
    Ok(hex::encode(&Sha256::digest(&tag)[..16]))
}

pub(super) fn check_age(sent: Time, now: Time, window: Duration) -> Result<(), Rejection> {
    if now.since(sent).max(sent.since(now)) <= window { Ok(()) } else { Err(Rejection::Signature) }
}

/// The header with the time of signing, in seconds, if that is recent.
pub(super) fn recent_seconds<'a>(headers: &'a HeaderMap, name: &str, now: Time) -> Result<&'a str, Rejection> {
    let text = header(headers, name).ok_or(Rejection::Signature)?;
    let seconds: u64 = text.parse().map_err(|_| Rejection::Signature)?;
    check_age(Time::from_millis(seconds.saturating_mul(1000)), now, REPLAY_WINDOW).map(|()| text)
}
