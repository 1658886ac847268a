//! A certificate authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// A name that is a SPIFFE id is also its URI.
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        if name.starts_with("spiffe://") {
            params.subject_alt_names.push(SanType::URI(name.try_into().unwrap()));
        }
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for 127.0.0.1 with this URI, and its key.
    pub fn issue(&self, uri: &str) -> (String, String) {
        self.issue_for(uri, 3600)
    }

    pub fn issue_for(&self, uri: &str, lifetime_s: u64) -> (String, String) {
        let (mut params, key) = (
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        params.subject_alt_names.push(SanType::URI(uri.try_into().unwrap()));
        params.not_after = (std::time::SystemTime::now() + super::seconds(lifetime_s)).into();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}
