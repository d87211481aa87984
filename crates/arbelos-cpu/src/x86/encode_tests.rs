//! The encoder's bytes, read back by an independent decoder.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic as M, OpKind, Register};

use super::encode::*;

fn decoded(has_evex: bool, write: impl FnOnce(&mut Assembler)) -> Instruction {
    let mut asm = Assembler { bytes: Vec::new(), has_evex };
    write(&mut asm);
    let found = Decoder::new(64, &asm.bytes, DecoderOptions::NONE).decode();
    assert!(!found.is_invalid() && found.len() == asm.bytes.len(), "{:02x?}", asm.bytes);
    found
}

fn registers(found: &Instruction) -> Vec<u8> {
    let named = (0..found.op_count()).filter(|&k| found.op_kind(k) == OpKind::Register);
    named.map(|k| found.op_register(k).number() as u8).collect()
}

/// Every base, with the offsets at which the short forms begin and end.
fn addresses() -> impl Iterator<Item = Address> {
    let offsets = [0, 4, 8, -64, 127, 128, -129, 1016, 1024, 8128, 8192, -8256, i32::MAX];
    let indices = [None, Some((1, 3)), Some((12, 0)), Some((13, 2))];
    (0..16).flat_map(move |base| {
        let at = move |index| offsets.map(|offset| Address { base, index, offset });
        indices.into_iter().flat_map(at)
    })
}

#[track_caller]
fn assert_address(found: &Instruction, address: Address) {
    let index = Some(found.memory_index()).filter(|&index| index != Register::None);
    let index = index.map(|index| (index.number() as u8, found.memory_index_scale().ilog2() as u8));
    assert_eq!(
        (found.memory_base().number() as u8, index, found.memory_displacement64() as i32),
        (address.base, address.index, address.offset),
        "{:?}",
        found.code()
    );
}

const DOUBLES: Floats = Floats { double: true, packed: true };
const DOUBLE: Floats = Floats { double: true, packed: false };
const SINGLES: Floats = Floats { double: false, packed: true };
const SINGLE: Floats = Floats { double: false, packed: false };

/// Each opcode, whether it has a second register, whether an immediate follows, and its lengths.
fn opcodes() -> Vec<(Opcode, M, bool, bool, &'static [u8])> {
    const ALL: &[u8] = &[16, 32, 64];
    const WIDE: &[u8] = &[32, 64];
    vec![
        (MOVAPD, M::Vmovapd, false, false, ALL),
        (MOVUPD, M::Vmovupd, false, false, ALL),
        (MOVUPD_STORE, M::Vmovupd, false, false, ALL),
        (MOVSD, M::Vmovsd, false, false, &[16]),
        (MOVSD_STORE, M::Vmovsd, false, false, &[16]),
        (MOVSS, M::Vmovss, false, false, &[16]),
        (MOVSS_STORE, M::Vmovss, false, false, &[16]),
        (MOVHPD, M::Vmovhpd, true, false, &[16]),
        (MOVHPD_STORE, M::Vmovhpd, false, false, &[16]),
        (MOVQ, M::Vmovq, false, false, &[16]),
        (MOVQ_STORE, M::Vmovq, false, false, &[16]),
        (MASKMOVPD, M::Vmaskmovpd, true, false, ALL),
        (MASKMOVPD_STORE, M::Vmaskmovpd, true, false, ALL),
        (BROADCASTSD, M::Vbroadcastsd, false, false, WIDE),
        (PERMPS, M::Vpermps, true, false, WIDE),
        (PMOVZXDQ, M::Vpmovzxdq, false, false, ALL),
        (PMOVZXBQ, M::Vpmovzxbq, false, false, ALL),
        (PMOVQB_STORE, M::Vpmovqb, false, false, ALL),
        (PACKSSDW, M::Vpackssdw, true, false, ALL),
        (PACKUSWB, M::Vpackuswb, true, false, ALL),
        (ANDPD, M::Vandpd, true, false, ALL),
        (ORPD, M::Vorpd, true, false, ALL),
        (XORPD, M::Vxorpd, true, false, ALL),
        (PTERNLOGQ, M::Vpternlogq, true, true, ALL),
        (PADDQ, M::Vpaddq, true, false, ALL),
        (PSUBQ, M::Vpsubq, true, false, ALL),
        (PMULLQ, M::Vpmullq, true, false, ALL),
        (PSLLVQ, M::Vpsllvq, true, false, ALL),
        (PSRLVQ, M::Vpsrlvq, true, false, ALL),
        (PCMPEQQ, M::Vpcmpeqq, true, false, ALL),
        (PCMPGTQ, M::Vpcmpgtq, true, false, ALL),
        (CVTPS2PD, M::Vcvtps2pd, false, false, ALL),
        (CVTPD2PS, M::Vcvtpd2ps, false, false, ALL),
        (CVTQQ2PD, M::Vcvtqq2pd, false, false, ALL),
        (CVTTPD2QQ, M::Vcvttpd2qq, false, false, ALL),
        (CVTSI2SD, M::Vcvtsi2sd, true, false, &[16]),
        (DOUBLES.arithmetic(Floats::ADD), M::Vaddpd, true, false, ALL),
        (SINGLES.arithmetic(Floats::MUL), M::Vmulps, true, false, ALL),
        (DOUBLE.arithmetic(Floats::SUB), M::Vsubsd, true, false, &[16]),
        (SINGLE.arithmetic(Floats::DIV), M::Vdivss, true, false, &[16]),
        (DOUBLES.arithmetic(Floats::MIN), M::Vminpd, true, false, ALL),
        (DOUBLE.arithmetic(Floats::MAX), M::Vmaxsd, true, false, &[16]),
        (DOUBLES.arithmetic(Floats::SQRT), M::Vsqrtpd, false, false, ALL),
        (DOUBLE.arithmetic(Floats::CONVERT), M::Vcvtsd2ss, true, false, &[16]),
        (DOUBLES.fma(Floats::FMA_213), M::Vfmadd213pd, true, false, ALL),
        (SINGLES.fma(Floats::FMA_132), M::Vfmadd132ps, true, false, ALL),
        (DOUBLE.fma(Floats::FMA_231), M::Vfmadd231sd, true, false, &[16]),
    ]
}

#[test]
fn vector_instructions_decode_to_their_operands() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (opcode, mnemonic, has_second, has_immediate, lens) in opcodes() {
        for (&len, has_evex) in lens.iter().flat_map(|len| [(len, false), (len, true)]) {
            let is_vex = !has_evex || opcode.encodings == Encodings::Vex;
            if is_vex && (len == 64 || opcode.encodings == Encodings::Evex) {
                continue;
            }
            for address in addresses() {
                let [first, second] = [(); 2].map(|()| rng.u8(..if is_vex { 16 } else { 32 }));
                let found = decoded(has_evex, |asm| {
                    let second = if has_second { second } else { 0 };
                    asm.vector(opcode, len, first, second, Operand::Memory(address));
                    asm.bytes.extend(has_immediate.then_some(0));
                });
                let mut expected = [first, second][..1 + usize::from(has_second)].to_vec();
                if found.op0_kind() == OpKind::Memory {
                    expected.reverse();
                }
                assert_eq!((found.mnemonic(), registers(&found)), (mnemonic, expected));
                assert_address(&found, address);
            }
        }
    }
}

#[test]
fn all_thirty_two_registers_can_stand_in_each_place() {
    for k in 0..32 * 32 * 32 {
        let x = [k / 1024, k / 32 % 32, k % 32].map(|register| register as u8);
        let found = decoded(true, |asm| asm.vector(PADDQ, 32, x[0], x[1], x[2]));
        assert_eq!((registers(&found), found.op0_register().size()), (x.into(), 32));
    }
}

#[test]
fn a_gather_or_a_scatter_takes_any_vector_as_its_index() {
    for (opcode, mnemonic) in [(GATHERQPD, M::Vgatherqpd), (SCATTERQPD, M::Vscatterqpd)] {
        for index in 1..32 {
            let address = Address { base: 13, index: Some((index, 0)), offset: 64 };
            let found =
                decoded(true, |asm| asm.masked(opcode, 64, 0, 0, Operand::Memory(address), 1));
            assert_eq!((found.mnemonic(), found.op_mask()), (mnemonic, Register::K1));
            assert_address(&found, address);
        }
    }
}

#[test]
fn general_instructions_decode_to_their_operands() {
    type Write = fn(&mut Assembler, u8, Operand);
    let cases: [(Write, M); 7] = [
        (|asm, register, at| asm.load(8, register, at), M::Mov),
        (|asm, register, at| asm.load(1, register, at), M::Movzx),
        (|asm, register, at| asm.store(4, at, register), M::Mov),
        (|asm, register, at| asm.lea(register, at), M::Lea),
        (|asm, register, at| asm.add(register, at), M::Add),
        (|asm, register, at| asm.multiply(register, at), M::Imul),
        (|asm, register, at| asm.compare(register, at), M::Cmp),
    ];
    for (write, mnemonic) in cases {
        for (address, register) in addresses().zip((0..16).cycle()) {
            let found = decoded(false, |asm| write(asm, register, Operand::Memory(address)));
            assert_eq!((found.mnemonic(), registers(&found)), (mnemonic, vec![register]));
            assert_address(&found, address);
        }
    }
    for value in [0, 1, -1, u32::MAX.into(), 1 << 32, i64::MIN] {
        let found = decoded(false, |asm| asm.number(9, value));
        assert_eq!((registers(&found), found.immediate(1) as i64), (vec![9], value));
    }
}
