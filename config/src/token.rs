//! An invitation as one word that survives mail, chat and a terminal's line wrapping.

use potluck_proto::{Hash, limits};

const PREFIX: &str = "potluck1";
const CHECKSUM_BYTES: usize = 4;

#[derive(PartialEq, Eq)]
pub struct Invitation {
    pub secret: [u8; 32],
    pub addresses: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("that is too long to be a token; give only the token")]
    TooLong,
    #[error("that is not a token, which begins with {PREFIX}; a member gets one from `potluck invite`")]
    NoToken,
    #[error("the token is cut short or mistyped; copy all of it again")]
    Misprinted,
    #[error("the token has too many addresses")]
    TooManyAddresses,
    #[error("in the token: {0}")]
    Address(String),
}

impl Invitation {
    /// Letters and digits only, so a double click selects all of it and no shell needs it quoted.
    pub fn to_token(&self) -> String {
        let body = [&self.secret[..], self.addresses.join("\n").as_bytes()].concat();
        format!("{PREFIX}{}", bs58::encode([&checksum(&body)[..], &body].concat()).into_string())
    }

    pub fn from_token(text: &str) -> Result<Self, TokenError> {
        let token: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').collect();
        if token.len() > limits::TOKEN_BYTES {
            return Err(TokenError::TooLong);
        }
        let digits = token.strip_prefix(PREFIX).ok_or(TokenError::NoToken)?;
        let invitation = Self::decode(digits).ok_or(TokenError::Misprinted)?;
        if invitation.addresses.len() > limits::CONFIGURED_CONTACTS {
            return Err(TokenError::TooManyAddresses);
        }
        for address in &invitation.addresses {
            crate::check_dial_address(address).map_err(TokenError::Address)?;
        }
        Ok(invitation)
    }

    fn decode(digits: &str) -> Option<Self> {
        let bytes = bs58::decode(digits).into_vec().ok()?;
        let (_, body) = bytes.split_first_chunk().filter(|(sum, body)| **sum == checksum(body))?;
        let (secret, addresses) = body.split_first_chunk()?;
        Some(Self {
            secret: *secret,
            addresses: str::from_utf8(addresses).ok()?.lines().map(Into::into).collect(),
        })
    }
}

fn checksum(body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = Hash::of(body);
    std::array::from_fn(|at| hash.0[at])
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
