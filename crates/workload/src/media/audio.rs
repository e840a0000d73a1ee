//! How long a sound file plays, by its header.

use tokentime_record::Nanos;

/// Known for WAV and FLAC. Other formats would have to be decoded.
pub(super) fn duration(file: &[u8]) -> Option<Nanos> {
    let (amount, per_second) = wav(file).or_else(|| flac(file))?;
    let nanos = (u128::from(amount) * 1_000_000_000).checked_div(per_second.into())?;
    u64::try_from(nanos).ok().filter(|&nanos| nanos > 0).map(Nanos::new)
}

/// Its bytes of sound, and how many are played in a second.
fn wav(file: &[u8]) -> Option<(u64, u64)> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let mut rest = file.strip_prefix(b"RIFF")?.get(4..)?.strip_prefix(b"WAVE")?;
    let mut bytes_per_second = None;
    loop {
        let (size, body) = (number(rest, 4)? as usize, rest.get(8..)?);
        match &rest[..4] {
            b"fmt " => bytes_per_second = number(body, 8),
            // A program that wrote to a pipe could not go back to fill in the size.
            b"data" => return Some((size.min(body.len()) as u64, bytes_per_second?.into())),
            _ => {}
        }
        rest = body.get(size.next_multiple_of(2)..)?;
    }
}

/// Its samples, and how many are played in a second.
fn flac(file: &[u8]) -> Option<(u64, u64)> {
    // STREAMINFO has 20 bits of rate, 8 of channels and depth, and 36 of samples here.
    let packed = u64::from_be_bytes(*file.strip_prefix(b"fLaC")?.get(14..)?.first_chunk()?);
    Some((packed & ((1 << 36) - 1), packed >> 44))
}

#[test]
fn headers_give_the_duration() {
    let wav = |size: u32| {
        let format = [
            &b"fmt \x10\0\0\0\x01\0\x01\0\x80\x3e\0\0"[..],
            &32_000_u32.to_le_bytes(),
            b"\x02\0\x10\0",
        ];
        let odd_chunk = b"LIST\x01\0\0\0x\0";
        [
            &b"RIFF\0\0\0\0WAVE"[..],
            &format.concat(),
            odd_chunk,
            b"data",
            &size.to_le_bytes(),
            &[0; 48_000],
        ]
        .concat()
    };
    let packed: u64 = (16_000 << 44) | (15 << 36) | 40_000;
    let flac = [&b"fLaC\x80\0\0\x22"[..], &[0; 10], &packed.to_be_bytes()].concat();
    for (name, file, want_ms) in [
        ("wav", wav(48_000), Some(1500)),
        ("piped wav", wav(u32::MAX), Some(1500)),
        ("cut wav", wav(48_000)[..30].into(), None),
        ("flac", flac, Some(2500)),
        ("mp3", b"ID3\x04".into(), None),
    ] {
        assert_eq!(duration(&file), want_ms.map(Nanos::from_millis), "{name}");
    }
}
