//! Signs the user's own stored settings, with a secret in their configuration folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::json;
use tokentime_record::{StoredSpec, inputs};

const SECRET_BYTES: usize = 32;

/// `None` if there is nowhere to keep a secret. The run is then like anyone else's.
pub(super) fn sign(spec: &StoredSpec, directory: Option<&str>) -> Option<String> {
    let file = secret_file()?;
    if !file.exists() {
        // Another process may be first, and its secret is then the one.
        _ = create_secret(&file);
    }
    Some(BASE64_STANDARD.encode(hmac::sign(&key(&file)?, message(spec, directory).as_bytes())))
}

pub(super) fn is_own(spec: &StoredSpec, directory: Option<&str>) -> bool {
    let verified = || {
        let signature = BASE64_STANDARD.decode(spec.signature.as_ref()?).ok()?;
        hmac::verify(&key(&secret_file()?)?, message(spec, directory).as_bytes(), &signature).ok()
    };
    verified().is_some()
}

/// The directory decides which files the settings mean, so it is signed too.
fn message(spec: &StoredSpec, directory: Option<&str>) -> String {
    json!([spec.kind, spec.settings, directory]).to_string()
}

fn secret_file() -> Option<PathBuf> {
    let given = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = given.or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(folder.join("tokentime/signing-key"))
}

fn key(file: &Path) -> Option<hmac::Key> {
    let secret = inputs::protect(file).and_then(|()| fs::read(file)).ok()?;
    (secret.len() == SECRET_BYTES).then(|| hmac::Key::new(hmac::HMAC_SHA256, &secret))
}

fn create_secret(file: &Path) -> std::io::Result<()> {
    let folder = file.with_file_name("");
    fs::create_dir_all(&folder)?;
    // Only its owner can read a temporary file, and it appears whole or not at all.
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(&rand::random::<[u8; SECRET_BYTES]>())?;
    new.persist_noclobber(file).map(drop).map_err(|failed| failed.error)
}
