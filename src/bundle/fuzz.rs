//! Whatever an archive or an inventory holds, it is read or refused, with no panic.

use std::io::{self, Read};

use super::Inventory;
use super::archive::{Member, joined, walk};
use super::contents::{Label, parse_list};
use super::layout::{Entry, claim_of};
use crate::fuzz::fuzz;

const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

#[test]
fn an_inventory_holds_only_what_its_text_has() {
    fuzz(&[&format!("sha256:{HEX}\n"), &format!("# held\r\nsha256:{HEX} # base\r\n\r\n")], |text| {
        let mut inventory = Inventory::default();
        match inventory.add_text(text.as_bytes()) {
            Ok(()) => assert!(inventory.0.iter().all(|digest| text.contains(&digest.to_string()))),
            Err(error) => assert!(error.to_string().contains("line ")),
        }
    });
}

#[test]
fn a_path_stays_below_the_top_and_claims_only_its_own_name() {
    let samples = [&format!("./blobs/sha256/{HEX}"), &format!("sha256:{HEX}"), &format!("../{HEX}.tar.gz")];
    fuzz(&samples.map(String::as_str), |text| {
        let path = joined("base", text.as_bytes());
        assert!(path.is_empty() || path.split('/').all(|part| !["", ".", ".."].contains(&part)));
        assert!(claim_of(&path).is_none_or(|digest| path.contains(&digest.hex().to_string())));
    });
}

#[test]
fn a_label_is_a_name_that_reads_back_or_is_refused() {
    fuzz(&["v1", "alpine:3", "localhost:5000/team/app:v1", &format!("ghcr.io/a/b@sha256:{HEX}")], |text| {
        if let Ok(Label::Full(name, _)) = Label::parse(text) {
            assert!(crate::oci::Name::from_qualified(&name.to_string()).is_ok_and(|again| again == name));
        }
    });
}

#[test]
fn a_table_of_contents_is_read_or_refused_in_few_words() {
    let entry = format!(r#"[{{"digest":"sha256:{HEX}","size":7,"annotations":{{"name":"v1"}}}}]"#);
    fuzz(&[&entry], |text| {
        if let Err(error) = parse_list::<Vec<Entry>>("index.json", text.as_bytes()) {
            assert!(error.to_string().chars().count() <= 1000);
        }
    });
}

/// The checksums are made anew, since they would stop nearly every mutant at the door.
#[test]
fn a_tar_gives_no_more_than_it_holds() {
    let header = |kind: char, size: usize, rest: &str| {
        let fields = format!("{:\0<124}{size:011o}\0{:\0<20}{kind}{:\0<100}ustar  \0", "a/b", "", "../c");
        format!("{fields:\0<512}{rest:\0<512}")
    };
    let file = header('0', 5, "bytes");
    let samples = [header('x', 10, "10 size=5\n"), header('L', 4, "long"), header('2', 0, "")];
    let samples = samples.map(|first| format!("{first}{file}{:\0<1024}", ""));
    fuzz(&samples.each_ref().map(String::as_str), |text| {
        let mut bytes = text.as_bytes().to_vec();
        for block in bytes.chunks_exact_mut(512).filter(|block| block.starts_with(b"a/")) {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
        let mut total = 0;
        let _ = walk(&bytes[..], 1 << 20, |_, member| {
            if let Member::File { content, .. } = member {
                total += io::copy(&mut content.take(1 << 20), &mut io::sink())?;
            }
            io::Result::Ok(true)
        });
        assert!(total <= bytes.len() as u64);
    });
}
