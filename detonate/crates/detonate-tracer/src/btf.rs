//! Looks up structures, fields and functions in BTF, the kernel's description of its own types. The
//! kernel programs need the offsets, which differ between kernels.
//!
//! aya reads BTF too, but keeps the members private.

use bytemuck::AnyBitPattern;

use detonate_evidence::strace::captured::split;

const MAGIC: u16 = 0xeb9f;
/// The most types that one look-up visits, so that a cycle in bad input ends.
const MAX_VISITS: u32 = 4096;
/// The most typedefs, qualifiers and anonymous members around one field.
const MAX_DEPTH: u32 = 16;
/// `KSYM_NAME_LEN`: the kernel allows no longer name.
const MAX_NAME: usize = 512;
/// The sizes of `btf_type` and `btf_member`.
const TYPE_SIZE: usize = 12;
const MEMBER_SIZE: usize = 12;

/// `BTF_KIND_*`.
mod kind {
    pub const INT: u32 = 1;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// For a typedef or a qualifier, the type behind it.
    target: u32,
    /// The members, for example.
    data: &'a [u8],
}

/// A kernel's types.
pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts. IDs count from 1.
    starts: Vec<u32>,
    /// The name and the ID of each named structure.
    structures: Vec<(&'a [u8], u32)>,
}

fn read_at<T: AnyBitPattern>(bytes: &[u8], offset: usize) -> Option<T> {
    split(bytes.get(offset..)?).map(|(value, _)| value)
}

fn read_type(bytes: &[u8]) -> Option<Type<'_>> {
    let ([name, info, target], rest) = split::<[u32; 3]>(bytes)?;
    let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
    // The size of what follows the `btf_type`.
    let len = match kind {
        kind::INT | kind::VAR | kind::DECL_TAG => 4,
        kind::ARRAY => 12,
        kind::ENUM | kind::FUNC_PROTO => count * 8,
        kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => count * 12,
        ..=kind::ENUM64 => 0,
        _ => return None,
    };
    Some(Type { name, kind, target, data: rest.get(..len)? })
}

impl<'a> Btf<'a> {
    /// Indexes `bytes`, unless they are not BTF.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        read_at::<u16>(bytes, 0).filter(|&magic| magic == MAGIC)?;
        let [header, types, types_len, strings, strings_len] =
            read_at::<[u32; 5]>(bytes, 4)?.map(|number| number as usize);
        let types = bytes.get(header + types..)?.get(..types_len)?;
        let strings = bytes.get(header + strings..)?.get(..strings_len)?;
        let mut btf = Self { types, strings, starts: Vec::new(), structures: Vec::new() };
        let mut start = 0;
        // A kind from a later kernel has an unknown length, so only what precedes it is indexed.
        while let Some(found) = read_type(&types[start..]) {
            btf.starts.push(start as u32);
            if found.kind == kind::STRUCT && found.name != 0 {
                btf.structures.push((btf.string(found.name)?, btf.starts.len() as u32));
            }
            start += TYPE_SIZE + found.data.len();
        }
        Some(btf)
    }

    /// The ID of the structure called `name`.
    pub fn structure(&self, name: &str) -> Option<u32> {
        self.structures.iter().find(|(known, _)| *known == name.as_bytes()).map(|(_, id)| *id)
    }

    /// The ID of the function called `name`.
    pub fn function(&self, name: &str) -> Option<u32> {
        let wanted = format!("\0{name}\0");
        let name = memchr::memmem::find(self.strings, wanted.as_bytes())? as u32 + 1;
        let is_wanted = |&start: &u32| {
            read_at(self.types, start as usize) == Some(name)
                && read_type(&self.types[start as usize..]).is_some_and(|it| it.kind == kind::FUNC)
        };
        self.starts.iter().position(is_wanted).map(|index| index as u32 + 1)
    }

    /// The byte offset of `structure.field`, or of `structure.field.inner`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let (structure, fields) = path.split_once('.')?;
        let mut visits_left = MAX_VISITS;
        // A driver may have a private structure of the same name.
        let mut candidates =
            self.structures.iter().filter(|(name, _)| *name == structure.as_bytes());
        candidates.find_map(|&(_, id)| {
            let step = |(offset, id): (u32, u32), field: &str| {
                let (inner, id) = self.member(id, field, MAX_DEPTH, &mut visits_left)?;
                Some((offset.checked_add(inner)?, id))
            };
            fields.split('.').try_fold((0, id), step).map(|(offset, _)| offset)
        })
    }

    /// The offset and type of a member of type `id`, perhaps inside anonymous members.
    fn member(&self, id: u32, name: &str, depth: u32, visits_left: &mut u32) -> Option<(u32, u32)> {
        let depth = depth.checked_sub(1)?;
        *visits_left = visits_left.checked_sub(1)?;
        let start = *self.starts.get(id.checked_sub(1)? as usize)?;
        let outer = read_type(&self.types[start as usize..])?;
        match outer.kind {
            kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::TYPE_TAG => {
                self.member(outer.target, name, depth, visits_left)
            }
            kind::STRUCT | kind::UNION => outer.data.chunks_exact(MEMBER_SIZE).find_map(|member| {
                let [own_name, id, bits] = read_at::<[u32; 3]>(member, 0)?;
                // The top byte may hold the width of a bit field.
                let offset = (bits & 0xff_ffff) / 8;
                if own_name != 0 {
                    return (self.string(own_name)? == name.as_bytes()).then_some((offset, id));
                }
                let (inner, id) = self.member(id, name, depth, visits_left)?;
                Some((offset + inner, id))
            }),
            _ => None,
        }
    }

    fn string(&self, offset: u32) -> Option<&'a [u8]> {
        let rest = self.strings.get(offset as usize..)?;
        Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(MAX_NAME + 1)])?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRINGS: &[u8] = b"\0file\0path\0";

    fn btf(types: &[u32]) -> Vec<u8> {
        let len = size_of_val(types) as u32;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, len, len, STRINGS.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(types), STRINGS].concat()
    }

    #[test]
    fn a_field_is_found_inside_an_anonymous_union() {
        let file = [1, kind::STRUCT << 24 | 1, 32, 0, 2, 128];
        let union = [0, kind::UNION << 24 | 1, 16, 6, 0, 64];
        let bytes = btf(&[file, union].concat());
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.offset("file.path"), Some(24));
        assert_eq!(btf.offset("file.file"), None);
    }

    #[test]
    fn a_structure_that_contains_itself_ends_the_search() {
        let bytes = btf(&[1, kind::STRUCT << 24 | 3, 32, 0, 1, 0, 0, 1, 0, 0, 1, 0]);
        assert_eq!(Btf::parse(&bytes).unwrap().offset("file.path"), None);
        assert!((0..bytes.len()).all(|len| Btf::parse(&bytes[..len]).is_none()));
    }
}
