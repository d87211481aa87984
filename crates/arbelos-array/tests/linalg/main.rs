//! Linear algebra against identities, closed forms and finite differences, on both sides of the size
//! at which it leaves the kernel. Every case also compares machine code with the interpreter.

mod degenerate;
mod derivatives;
mod numbers;
mod products;
mod stacks;
mod values;
