use proptest::{collection, prelude::*};

use super::*;

fn encoded(frames: &[Frame]) -> Vec<u8> {
    let mut encoder = Encoder::new().unwrap();
    let bytes = frames.iter().map(|frame| encoder.encode(frame).unwrap());
    bytes.flatten().collect()
}

fn decoded(bytes: &[u8], piece: usize) -> io::Result<Vec<Frame>> {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    for piece in bytes.chunks(piece) {
        decoder.feed(piece);
        while let Some(frame) = decoder.next()? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

fn frames() -> impl Strategy<Value = Vec<Frame>> {
    let stream = || 0..CONTROL;
    let headers = collection::btree_map("[a-z]{0,12}", ".{0,20}", 0..4);
    let frame = prop_oneof![
        (stream(), headers).prop_map(|(stream, headers)| Frame::Open { stream, headers }),
        (stream(), any::<Vec<u8>>()).prop_map(|(stream, bytes)| Frame::data(stream, bytes)),
        stream().prop_map(Frame::end),
        stream().prop_map(Frame::Accept),
        stream().prop_map(Frame::Reset),
        any::<u32>().prop_map(Frame::Ping),
        Just(Frame::Goodbye),
    ];
    collection::vec(frame, 1..8)
}

mod properties {
    use super::*;

    proptest! {
        #[test]
        fn frames_survive_being_cut_anywhere(frames in frames(), piece in 1..200_usize) {
            prop_assert_eq!(decoded(&encoded(&frames), piece).unwrap(), frames);
        }

        #[test]
        fn any_bytes_give_frames_or_an_error(bytes in any::<Vec<u8>>(), kind in 0..10_u32) {
            let control = framed(CONTROL | VERSION << 16 | kind, 0, &bytes);
            for bytes in [&bytes[..], &control[..]] {
                match decoded(bytes, 7) {
                    Ok(frames) => prop_assert!(frames.len() <= bytes.len() / 8),
                    Err(error) => prop_assert_eq!(error.kind(), io::ErrorKind::InvalidData),
                }
            }
        }

        #[test]
        fn damage_to_good_frames_gives_frames_or_an_error(
            frames in frames(),
            damage in collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let mut bytes = encoded(&frames);
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            if let Err(error) = decoded(&bytes, 64) {
                prop_assert_eq!(error.kind(), io::ErrorKind::InvalidData);
            }
        }
    }
}

#[test]
fn the_dictionary_has_the_checksum_that_clients_name() {
    let mut zlib = Compress::new(Compression::default(), true);
    let checksum = zlib.set_dictionary(&dictionary::bytes()).unwrap();
    assert_eq!(checksum, 0xe3c6_a7c2);
}

#[test]
fn a_large_frame_is_refused_by_its_header_and_large_headers_however_well_they_pack() {
    let error = decoded(&[0, 0, 0, 1, 0, 0xff, 0xff, 0xff], 8).unwrap_err();
    assert!(error.to_string().contains("may have 1048576"), "{error}");

    let headers = [("a".into(), "a".repeat(MAX_FRAME_BYTES))].into();
    let bytes = encoded(&[Frame::Open { stream: 1, headers }]);
    assert!(bytes.len() < MAX_HEADER_BYTES);
    let error = decoded(&bytes, 4096).unwrap_err();
    assert!(error.to_string().contains("too large"), "{error}");
}
