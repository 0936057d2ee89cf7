//! Encrypting a text for one process. An order carries a step's credentials, and must not leave them in the store.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

/// A key pair that lives only in memory.
pub(super) struct Keys {
    private: PrivateKey,
    pub(super) public: String,
}

impl Keys {
    pub(super) fn new() -> Self {
        let private = PrivateKey::generate(&X25519).expect("the system gives random bytes");
        let public = STANDARD.encode(private.compute_public_key().expect("a new key is valid"));
        Self { private, public }
    }

    pub(super) fn open(&self, sealed: &str) -> Option<String> {
        let (sender, text) = sealed.split_once(' ')?;
        let mut text = STANDARD.decode(text).ok()?;
        let text =
            self.shared_with(sender, sender, &self.public)?.open_in_place(nonce(), Aad::empty(), &mut text).ok()?;
        String::from_utf8(text.to_vec()).ok()
    }

    fn shared_with(&self, peer: &str, sender: &str, recipient: &str) -> Option<LessSafeKey> {
        let peer = UnparsedPublicKey::new(&X25519, STANDARD.decode(peer).ok()?);
        let derive = |secret: &[u8]| {
            let parties = [sender.as_bytes(), recipient.as_bytes()];
            let secret = Salt::new(HKDF_SHA256, b"paseo-flow order").extract(secret);
            secret.expand(&parties, &CHACHA20_POLY1305).map(UnboundKey::from).map_err(drop)
        };
        agree(&self.private, peer, (), derive).ok().map(LessSafeKey::new)
    }
}

/// `None` if `recipient` is not a public key.
pub(super) fn seal(recipient: &str, text: String) -> Option<String> {
    let (sender, mut text) = (Keys::new(), text.into_bytes());
    let key = sender.shared_with(recipient, &sender.public, recipient)?;
    key.seal_in_place_append_tag(nonce(), Aad::empty(), &mut text).ok()?;
    Some(format!("{} {}", sender.public, STANDARD.encode(text)))
}

/// Each text has a key of its own.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recipient_opens_it() {
        let recipient = Keys::new();
        let sealed = seal(&recipient.public, "a token".into()).unwrap();
        assert_eq!(recipient.open(&sealed).as_deref(), Some("a token"));
        assert_eq!(Keys::new().open(&sealed), None);
        assert_ne!(seal(&recipient.public, "a token".into()).unwrap(), sealed);
    }
}
