use std::ffi::{CStr, c_char};
use std::{ptr, sync::Arc};

use crate::error::{Result, check};
use crate::{Block, Format, Layout, Nonfinite, Numerics, Prologue, Round, Rounding, Transposed, sys};

/// `pdlq_recipe_options`, typed. The default is E4M3 with a float32 scale for each 128 values of a row.
///
/// Programs may spell it out in full, so it never gains a field. Later options are [`RecipeBuilder`]'s alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct RecipeOptions {
    pub format: Format,
    pub block: Block,
    pub numerics: Numerics,
    pub scale_rounding: Rounding,
    pub layout: Layout,
    pub transposed: Transposed,
    pub nonfinite: Nonfinite,
    pub prologue: Prologue,
}

/// Every option of a recipe, each at its default until its method sets it.
///
/// ```
/// use pdlquant::{Format, Layout, Recipe};
///
/// let recipe = Recipe::builder().format(Format::Nvfp4).layout(Layout::Swizzled128x4).build()?;
/// assert_eq!(recipe.traits().block_cols, 16);
/// # Ok::<(), pdlquant::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct RecipeBuilder {
    options: RecipeOptions,
    later: LaterOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct LaterOptions {
    pad_rows: u16,
    rounding: Round,
    hadamard: bool,
    asymmetric: bool,
    scale_search: bool,
}

macro_rules! setters {
    ($part:ident, $($field:ident: $kind:ty,)*) => {$(
        #[doc = concat!("Sets `", stringify!($field), "`.")]
        pub fn $field(mut self, $field: $kind) -> Self {
            self.$part.$field = $field;
            self
        }
    )*};
}

impl RecipeBuilder {
    setters! {
        options,
        format: Format,
        block: Block,
        numerics: Numerics,
        scale_rounding: Rounding,
        layout: Layout,
        transposed: Transposed,
        nonfinite: Nonfinite,
        prologue: Prologue,
    }
    setters! {
        later,
        pad_rows: u16,
        rounding: Round,
        hadamard: bool,
        asymmetric: bool,
        scale_search: bool,
    }

    /// Fails, saying what is allowed, if the options have no meaning together.
    pub fn build(self) -> Result<Recipe> {
        let raw = sys::pdlq_recipe_options {
            format: self.options.format as i32,
            block: self.options.block as i32,
            numerics: self.options.numerics as i32,
            scale_rounding: self.options.scale_rounding as i32,
            layout: self.options.layout as i32,
            transposed: self.options.transposed as i32,
            nonfinite: self.options.nonfinite as i32,
            prologue: self.options.prologue as i32,
            pad_rows: self.later.pad_rows.into(),
            rounding: self.later.rounding as i32,
            hadamard: self.later.hadamard.into(),
            asymmetric: self.later.asymmetric.into(),
            scale_search: self.later.scale_search.into(),
        };
        let mut handle = Handle { recipe: ptr::null_mut(), traits: Default::default() };
        let Handle { recipe, traits } = &mut handle;
        // SAFETY: every pointer is to a local, but for the recipe that the first call makes.
        unsafe {
            check(sys::pdlq_recipe_create(&raw, size_of_val(&raw), recipe))?;
            check(sys::pdlq_recipe_get_traits(*recipe, traits, size_of_val(traits)))?;
        }
        Ok(Recipe { handle: Arc::new(handle), builder: self })
    }
}

impl From<RecipeOptions> for RecipeBuilder {
    fn from(options: RecipeOptions) -> Self {
        Self { options, later: Default::default() }
    }
}

#[derive(Debug)]
struct Handle {
    recipe: *mut sys::pdlq_recipe,
    traits: sys::pdlq_recipe_traits,
}

// SAFETY: a recipe and the strings of its traits are immutable, and tied to no thread.
unsafe impl Send for Handle {}
// SAFETY: as for Send.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { sys::pdlq_recipe_destroy(self.recipe) }
    }
}

/// How to quantize. Clones share one handle.
#[derive(Clone, Debug)]
pub struct Recipe {
    handle: Arc<Handle>,
    builder: RecipeBuilder,
}

impl Recipe {
    /// Fails, saying what is allowed, if the options have no meaning together.
    pub fn new(options: RecipeOptions) -> Result<Self> {
        RecipeBuilder::from(options).build()
    }

    /// Starts from the defaults.
    pub fn builder() -> RecipeBuilder {
        RecipeBuilder::default()
    }

    /// Starts from this recipe's options, as they were given.
    pub fn to_builder(&self) -> RecipeBuilder {
        self.builder
    }

    /// Those options that [`RecipeOptions`] has, as they were given. [`Recipe::to_builder`] has them all.
    pub fn options(&self) -> RecipeOptions {
        self.builder.options
    }

    /// What follows from the options. The next three methods read its strings.
    pub fn traits(&self) -> &sys::pdlq_recipe_traits {
        &self.handle.traits
    }

    /// The type of the codes under torch's name, such as "float8_e4m3fn".
    pub fn codes_dtype(&self) -> &str {
        self.text(self.traits().codes_dtype)
    }

    /// The type of the stored scales, likewise.
    pub fn scales_dtype(&self) -> &str {
        self.text(self.traits().scales_dtype)
    }

    /// The buffers of a descriptor that the recipe takes, by name.
    pub fn operands(&self) -> impl Iterator<Item = &str> {
        self.text(self.traits().operands).split(' ')
    }

    /// For a descriptor's `recipe`. It holds while this recipe or a clone lives.
    pub fn as_ptr(&self) -> *const sys::pdlq_recipe {
        self.handle.recipe
    }

    fn text(&self, of_traits: *const c_char) -> &str {
        // SAFETY: the strings of the traits hold as long as the handle.
        unsafe { CStr::from_ptr(of_traits) }.to_str().expect("the library's names are ASCII")
    }
}
