import ReRoute.Probability.Law

/-!
# Null sets

"Almost everywhere" needs only a family of sets that count as negligible. The null sets of any
probability measure are such a family, so a theorem about every family needs no measure theory.
-/

namespace ReRoute

variable {α : Type}

/-- A family of negligible sets: closed under subsets and unions, and not everything. -/
structure NullSets (α : Type) where
  Null : (α → Prop) → Prop
  empty : Null fun _ => False
  subset : ∀ {A B : α → Prop}, Null B → (∀ a, A a → B a) → Null A
  union : ∀ {A B : α → Prop}, Null A → Null B → Null fun a => A a ∨ B a
  proper : ¬Null fun _ => True

namespace NullSets

/-- `P` fails only on a null set. -/
def AlmostEverywhere (N : NullSets α) (P : α → Prop) : Prop := N.Null fun a => ¬P a

/-- The single point `a` is not negligible: it has positive mass. -/
def HasMass (N : NullSets α) (a : α) : Prop := ¬N.Null (· = a)

/-- A set that is not null meets every set that holds almost everywhere. -/
theorem AlmostEverywhere.exists_in {N : NullSets α} {P A : α → Prop}
    (h : N.AlmostEverywhere P) (large : ¬N.Null A) : ∃ a, A a ∧ P a :=
  Classical.byContradiction fun none => large (N.subset h fun a ha hp => none ⟨a, ha, hp⟩)

end NullSets

theorem Law.exists_mass_pos (μ : Law α) : ∃ a, 0 < μ.mass a := by
  match listed : μ.atoms with
  | [] => simpa [listed, weightedSum] using μ.total
  | a :: _ => exact ⟨a.1, Law.mass_pos_iff.2 (by simp [Law.values, listed])⟩

/-- The sets that no law of an endless series ever hits. These are the null sets of the mixture
`Σ 2⁻ⁿ⁻¹ μₙ`, which can come arbitrarily near a point without giving it mass. -/
def NullSets.ofSeries (μ : Nat → Law α) : NullSets α where
  Null A := ∀ n a, 0 < (μ n).mass a → ¬A a
  empty := by simp
  subset := by grind
  union := by grind
  proper h := (μ 0).exists_mass_pos.elim fun a pos => h 0 a pos trivial

/-- The null sets of one law. -/
def Law.nullSets (μ : Law α) : NullSets α := .ofSeries fun _ => μ

/-- They are exactly its events of probability zero. -/
theorem Law.null_iff (μ : Law α) (A : α → Prop) : μ.nullSets.Null A ↔ μ.prob A = 0 := by
  constructor
  · intro null
    rw [← Law.mean_const (μ := μ) 0]
    exact Law.mean_congr fun a occurs => indicator_false (null 0 a (Law.mass_pos_iff.2 occurs))
  · intro zero _ a pos ha
    have : 0 < μ.prob A := Law.mean_pos (fun _ => indicator_nonneg _) (Law.mass_pos_iff.1 pos)
      (by rw [indicator_true ha]; decide)
    grind

theorem Law.hasMass_iff (μ : Law α) (a : α) : μ.nullSets.HasMass a ↔ 0 < μ.mass a := by
  simp [NullSets.HasMass, Law.nullSets, NullSets.ofSeries]

end ReRoute
