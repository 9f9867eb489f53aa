//! Feeds parsers with damaged copies of valid input. For a long run:
//! `PROPTEST_CASES=1000000 PROPTEST_RNG_SEED=2 cargo test --lib fuzz`.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{TestRunner, contextualize_config};

/// What means something to a grammar, or is apt to break a slice or a number.
const SPLINTERS: &str = "/ : @ . .. - _ __ , ; = \" ' \\ < > [ ] { } ( ) * ** & ! | ? # $ $1 % %2f %00 + ~ A 0 \
                         -1 1e999 65536 18446744073709551615 18446744073709551616 null \t \n \r\n \0 é İ \
                         \u{a0} \u{feff} 🦀";

#[derive(Clone, Debug)]
enum Edit {
    Replace(String),
    /// Replaces with text from elsewhere in the samples.
    Splice(Index, usize),
    Repeat(usize),
    Truncate,
}

fn edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        2 => Just(Edit::Replace(String::new())),
        4 => select(Vec::from_iter(SPLINTERS.split(' '))).prop_map(|it| Edit::Replace(it.into())),
        3 => (b' '..=b'~').prop_map(|it| Edit::Replace(char::from(it).into())),
        3 => (any::<Index>(), 1..40usize).prop_map(|(from, length)| Edit::Splice(from, length)),
        1 => (2..300usize).prop_map(Edit::Repeat),
        1 => Just(Edit::Truncate),
    ]
}

/// Runs `check`, which must not panic, on mutants of `samples`.
pub fn fuzz(samples: &[&str], check: impl Fn(&str)) {
    let all = samples.concat().into_bytes();
    let width = prop_oneof![3 => 0..2usize, 1 => 2..12usize];
    let edits = prop::collection::vec((any::<Index>(), width, edit()), 0..5);
    let mutants = (any::<Index>(), edits).prop_map(|(sample, edits)| {
        let mut bytes = sample.get(samples).as_bytes().to_vec();
        for (at, width, edit) in edits {
            let start = at.index(bytes.len() + 1);
            let span = start..bytes.len().min(start + width);
            let (span, new) = match edit {
                Edit::Replace(text) => (span, text.into_bytes()),
                Edit::Splice(from, length) => {
                    (span, all[from.index(all.len())..].iter().take(length).copied().collect())
                }
                Edit::Repeat(times) => (span.clone(), bytes[span].repeat(times)),
                Edit::Truncate => (start..bytes.len(), Vec::new()),
            };
            bytes.splice(span, new);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    });
    let outcome = TestRunner::new(contextualize_config(crate::seeded())).run(&mutants, |text| {
        check(&text);
        Ok(())
    });
    outcome.unwrap();
}
