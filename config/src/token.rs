//! An invitation as one word that survives mail, chat and a terminal's line wrapping.

use std::array::from_fn;

use potluck_proto::{Hash, NodeId, codec, limits};

const PREFIX: &str = "potluck1";
const CLOSED_PREFIX: &str = "potluck2";
const CHECKSUM_BYTES: usize = 4;

pub enum Token {
    Open(Invitation),
    Closed(ClosedInvitation),
}

/// To a closed grid. It is worth only what its admin's node still gives for it.
#[derive(PartialEq, Eq)]
pub struct ClosedInvitation {
    pub admin: NodeId,
    /// Of a key that is made for this invitation.
    pub seed: [u8; 32],
    /// Tells a home that has the grid's secret already from one of another grid.
    pub fingerprint: [u8; 8],
    pub addresses: Vec<String>,
}

/// To an open grid.
#[derive(PartialEq, Eq)]
pub struct Invitation {
    pub secret: [u8; 32],
    pub addresses: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("that is too long to be a token; give only the token")]
    TooLong,
    #[error(
        "that is not a token, which begins with {PREFIX} or {CLOSED_PREFIX}; a member gets one from `potluck invite`"
    )]
    NoToken,
    #[error("the token is cut short or mistyped; copy all of it again")]
    Misprinted,
    #[error("the token has too many addresses")]
    TooManyAddresses,
    #[error("in the token: {0}")]
    Address(String),
}

impl Invitation {
    pub fn to_token(&self) -> String {
        encode(PREFIX, &self.secret, &self.addresses)
    }

    pub fn from_token(text: &str) -> Result<Self, TokenError> {
        decode(PREFIX, text).map(|(secret, addresses)| Self { secret, addresses })
    }
}

impl ClosedInvitation {
    pub fn fingerprint_of(secret: &[u8; 32]) -> [u8; 8] {
        codec::digest(&("potluck grid fingerprint", secret)).to_le_bytes()
    }

    pub fn to_token(&self) -> String {
        encode(CLOSED_PREFIX, &[&self.admin.0[..], &self.seed, &self.fingerprint].concat(), &self.addresses)
    }

    fn from_token(text: &str) -> Result<Self, TokenError> {
        let (fixed, addresses) = decode::<72>(CLOSED_PREFIX, text)?;
        let (admin, seed) = (NodeId(from_fn(|at| fixed[at])), from_fn(|at| fixed[32 + at]));
        Ok(Self { admin, seed, fingerprint: from_fn(|at| fixed[64 + at]), addresses })
    }
}

impl Token {
    pub fn read(text: &str) -> Result<Self, TokenError> {
        match ClosedInvitation::from_token(text) {
            Err(TokenError::NoToken) => Invitation::from_token(text).map(Self::Open),
            closed => closed.map(Self::Closed),
        }
    }
}

/// Letters and digits only, so a double click selects all of it and no shell needs it quoted.
fn encode(prefix: &str, fixed: &[u8], addresses: &[String]) -> String {
    let body = [fixed, addresses.join("\n").as_bytes()].concat();
    format!("{prefix}{}", bs58::encode([&checksum(&body)[..], &body].concat()).into_string())
}

fn decode<const N: usize>(prefix: &str, text: &str) -> Result<([u8; N], Vec<String>), TokenError> {
    let token: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').collect();
    if token.len() > limits::TOKEN_BYTES {
        return Err(TokenError::TooLong);
    }
    let digits = token.strip_prefix(prefix).ok_or(TokenError::NoToken)?;
    let (fixed, addresses) = split(digits).ok_or(TokenError::Misprinted)?;
    if addresses.len() > limits::CONFIGURED_CONTACTS {
        return Err(TokenError::TooManyAddresses);
    }
    for address in &addresses {
        crate::check_dial_address(address).map_err(TokenError::Address)?;
    }
    Ok((fixed, addresses))
}

fn split<const N: usize>(digits: &str) -> Option<([u8; N], Vec<String>)> {
    let bytes = bs58::decode(digits).into_vec().ok()?;
    let (_, body) = bytes.split_first_chunk().filter(|(sum, body)| **sum == checksum(body))?;
    let (fixed, addresses) = body.split_first_chunk()?;
    Some((*fixed, str::from_utf8(addresses).ok()?.lines().map(Into::into).collect()))
}

fn checksum(body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = Hash::of(body);
    from_fn(|at| hash.0[at])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invitation(address: &str) -> Invitation {
        Invitation { secret: [0; 32], addresses: vec![address.into(), "/ip4/192.0.2.7/tcp/1".into()] }
    }

    #[test]
    fn a_token_reads_back_and_no_part_or_misprint_of_it_does() {
        let token = invitation("lab-b:7450").to_token();
        assert!(Invitation::from_token(&token).unwrap() == invitation("lab-b:7450"));
        for at in 0..token.len() {
            let other = if &token[at..=at] == "x" { "y" } else { "x" };
            assert!(Invitation::from_token(&token[..at]).is_err());
            assert!(Invitation::from_token(&[&token[..at], other, &token[at + 1..]].concat()).is_err());
        }
    }

    #[test]
    fn a_token_cannot_smuggle_text_into_the_config() {
        assert!(Invitation::from_token(&invitation("a:1\"]\r[lend]").to_token()).is_err());
    }
}
