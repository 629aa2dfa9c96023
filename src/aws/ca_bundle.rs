//! Reads the PEM file of root certificates that `AWS_CA_BUNDLE` or a profile's `ca_bundle` names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub(super) struct CaBundle {
    pub roots: RootCertStore,
    /// The same certificates for the SDK, which accepts only PEM and panics if it is malformed.
    pub pem: String,
}

impl CaBundle {
    /// `setting` is the variable or profile key that names the file. It is quoted in the error.
    pub fn read(file: &Path, setting: &str) -> Result<Self> {
        let read = || Self::parse(&String::from_utf8_lossy(&std::fs::read(file)?));
        read().with_context(|| format!("{setting} names {}, which cannot be used", file.display()))
    }

    /// Parses the certificates one at a time, because a PEM parser silently skips one whose BEGIN or END line
    /// is damaged.
    fn parse(text: &str) -> Result<Self> {
        let mut bundle = Self { roots: RootCertStore::empty(), pem: String::new() };
        for (number, piece) in (1..).zip(text.split_inclusive(END)) {
            let body = match (piece.split_once(BEGIN), piece.ends_with(END)) {
                (None, false) => break,
                (Some((_, body)), true) if !body.contains(BEGIN) => body.trim_end_matches(END),
                _ => bail!("certificate {number} is cut short: copy it again, with its BEGIN and END lines"),
            };
            let pem = format!("{BEGIN}\n{}\n{END}\n", body.split_whitespace().collect::<Vec<_>>().join("\n"));
            let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok();
            let is_added = certificate.is_some_and(|certificate| bundle.roots.add(certificate).is_ok());
            ensure!(is_added, "certificate {number} is damaged: copy it again");
            bundle.pem += &pem;
        }
        ensure!(!bundle.roots.is_empty(), "it has no line {BEGIN}: it must be a PEM file, in ASCII or UTF-8");
        Ok(bundle)
    }
}
