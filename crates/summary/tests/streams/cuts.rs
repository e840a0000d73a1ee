//! Where reads end, and how lines and chunks are framed, never changes the result.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tokentime_record::{Reads as ReadCounts, Request};

use crate::script::*;

fn chinese(line_end: &str) -> Reads {
    let reads = [tokens(|_| json!({"content": "你"})), ending(200, "length", Some(11))].concat();
    reads
        .into_iter()
        .map(|(at, bytes)| (at, String::from_utf8(bytes).unwrap().replace('\n', line_end).into()))
        .collect()
}

/// Cuts at the given offsets into the whole stream; each piece keeps its read's time.
fn cut(reads: &Reads, offsets: &[usize]) -> Reads {
    let mut pieces = Reads::new();
    for (offset, (at, byte)) in
        reads.iter().flat_map(|(at, bytes)| bytes.iter().map(|byte| (*at, *byte))).enumerate()
    {
        match pieces.last_mut() {
            Some((last, bytes)) if *last == at && !offsets.contains(&offset) => bytes.push(byte),
            _ => pieces.push((at, vec![byte])),
        }
    }
    pieces
}

fn chunked(reads: Reads) -> Reads {
    let head = (1, b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n".into());
    let frame = |(at, bytes): (u64, Vec<u8>)| {
        (at, [format!("{:x}\r\n", bytes.len()).as_bytes(), &bytes, b"\r\n"].concat())
    };
    [vec![head], reads.into_iter().map(frame).collect(), vec![(200, b"0\r\n\r\n".into())]].concat()
}

fn result(reads: Reads) -> Request {
    Request { reads: ReadCounts::default(), ..play(reads, |_| None) }
}

#[test]
fn the_result_does_not_depend_on_where_a_read_ends() {
    for line_end in ["\n", "\r\n", "\r"] {
        let reads = chunked(chinese(line_end));
        let want = result(reads.clone());
        assert_eq!(
            (figures(&want), want.reply.clone()),
            ([Some(100.0), Some(10.0), Some(200.0)], Some("你".repeat(11)))
        );
        for offset in 0..reads.iter().map(|(_, bytes)| bytes.len()).sum() {
            assert_eq!(result(cut(&reads, &[offset])), want, "{line_end:?} cut at {offset}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_result_does_not_depend_on_chunks_or_reads(
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        chunk_ends in prop::collection::vec(0..1200usize, 0..60),
        read_ends in prop::collection::vec(0..1600usize, 0..60),
    ) {
        let reads = cut(&chunked(cut(&chinese(line_end), &chunk_ends)), &read_ends);
        prop_assert_eq!(result(reads), result(chunked(chinese("\n"))));
    }
}

#[test]
fn white_space_before_the_first_field_is_part_of_its_name_wherever_the_read_ends() {
    let reads = [vec![(1, HEAD.into()), (100, b" ".into())], chinese("\n")].concat();
    for reads in [cut(&reads, &[]), reads] {
        assert_eq!(result(reads).first_token, Some(tokentime_record::RunTime::from_millis(110)));
    }
}

#[test]
fn white_space_before_a_document_is_skipped_wherever_the_read_ends() {
    let reads =
        vec![(1, HEAD.into()), (9, b"\x0c\n".into()), (9, br#"{"choices":[{"text":"a"}]}"#.into())];
    for reads in [cut(&reads, &[]), reads] {
        assert_eq!(result(reads).reply.as_deref(), Some("a"));
    }
}
