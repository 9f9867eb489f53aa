//! Names that cannot be guessed.

/// 32 hex digits.
#[expect(clippy::expect_used, reason = "aws-lc aborts the process rather than report a failure")]
pub fn random_name() -> String {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("random bytes");
    base16ct::lower::encode_string(&bytes)
}
