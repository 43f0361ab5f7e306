/-!
# Finitely supported probability laws

A law is a list of values with positive rational weights that sum to one. Means are weighted sums,
and the probability of an event is the mean of its indicator.
-/

namespace ReRoute

variable {α β : Type}

/-- `Σ weight * f value` over a list of weighted values. -/
def weightedSum (f : α → Rat) : List (α × Rat) → Rat
  | [] => 0
  | (value, weight) :: rest => weight * f value + weightedSum f rest

theorem weightedSum_map (f : β → Rat) (g : α → β) (c : Rat) (atoms : List (α × Rat)) :
    weightedSum f (atoms.map fun a => (g a.1, c * a.2))
      = c * weightedSum (fun a => f (g a)) atoms := by
  induction atoms <;> grind [weightedSum]

/-- A probability law with finitely many values. A value may be listed more than once. -/
structure Law (α : Type) where
  atoms : List (α × Rat)
  positive : ∀ a ∈ atoms, 0 < a.2 := by decide +kernel
  total : weightedSum (fun _ => 1) atoms = 1 := by decide +kernel

open Classical in
/-- One where `p` holds, and zero elsewhere. -/
noncomputable def indicator (p : Prop) : Rat := if p then 1 else 0

theorem indicator_true {p : Prop} (h : p) : indicator p = 1 := if_pos h

theorem indicator_false {p : Prop} (h : ¬p) : indicator p = 0 := if_neg h

theorem indicator_nonneg (p : Prop) : 0 ≤ indicator p := by grind [indicator]

theorem indicator_and (p q : Prop) : indicator (p ∧ q) = indicator p * indicator q := by
  by_cases p <;> by_cases q <;> simp [indicator, *]

namespace Law

/-- The values that can occur. -/
def values (μ : Law α) : List α := μ.atoms.map (·.1)

/-- The expectation of `f`. -/
def mean (μ : Law α) (f : α → Rat) : Rat := weightedSum f μ.atoms

/-- The probability of an event. -/
noncomputable def prob (μ : Law α) (event : α → Prop) : Rat := μ.mean fun a => indicator (event a)

/-- The probability of one value. -/
noncomputable def mass (μ : Law α) (a : α) : Rat := μ.prob (· = a)

/-- `μ ≈ ν`: every event has the same probability under both, however the values are listed. -/
instance : HasEquiv (Law α) := ⟨fun μ ν => ∀ event, μ.prob event = ν.prob event⟩

variable {μ ν : Law α} {f g : α → Rat} {a : α}

/-! ## Means are linear and positive -/

theorem mean_add : μ.mean (fun a => f a + g a) = μ.mean f + μ.mean g := by
  unfold mean
  induction μ.atoms <;> grind [weightedSum]

theorem mean_mul_left (c : Rat) : μ.mean (fun a => c * f a) = c * μ.mean f := by
  unfold mean
  induction μ.atoms <;> grind [weightedSum]

theorem mean_mul_right (c : Rat) : μ.mean (fun a => f a * c) = μ.mean f * c := by
  simp only [Rat.mul_comm _ c, mean_mul_left]

theorem mean_sub : μ.mean (fun a => f a - g a) = μ.mean f - μ.mean g := by
  unfold mean
  induction μ.atoms <;> grind [weightedSum]

theorem mean_const (c : Rat) : μ.mean (fun _ => c) = c := by
  simpa [mean, μ.total] using mean_mul_left (μ := μ) (f := fun _ => 1) c

/-- A mean sees only the values that can occur. -/
theorem mean_congr (h : ∀ a ∈ μ.values, f a = g a) : μ.mean f = μ.mean g := by
  unfold mean
  unfold values at h
  generalize μ.atoms = atoms at h
  induction atoms <;> simp_all [weightedSum] <;> grind

/-- Fubini's theorem for finite sums. -/
theorem mean_comm (μ : Law α) (ν : Law β) (f : α → β → Rat) :
    μ.mean (fun a => ν.mean (f a)) = ν.mean fun b => μ.mean (f · b) := by
  show weightedSum _ μ.atoms = ν.mean fun b => weightedSum (f · b) μ.atoms
  induction μ.atoms <;> simp [weightedSum, mean_const, mean_add, mean_mul_left, *]

theorem mean_pos (nonneg : ∀ a, 0 ≤ f a) (occurs : a ∈ μ.values) (pos : 0 < f a) :
    0 < μ.mean f := by
  suffices ∀ atoms : List (α × Rat), (∀ b ∈ atoms, 0 < b.2) →
      0 ≤ weightedSum f atoms ∧ (a ∈ atoms.map (·.1) → 0 < weightedSum f atoms) from
    (this μ.atoms μ.positive).2 occurs
  intro atoms positive
  induction atoms with
  | nil => simp [weightedSum]
  | cons b rest ih =>
    have weight := positive b (by simp)
    have := ih fun c hc => positive c (by simp [hc])
    have := Rat.mul_nonneg (Rat.le_of_lt weight) (nonneg b.1)
    have : a = b.1 → 0 < b.2 * f b.1 := fun here => Rat.mul_pos weight (here ▸ pos)
    simp only [weightedSum, List.map_cons, List.mem_cons]
    grind

/-! ## A law is fixed by its masses -/

/-- The values that can occur are exactly those of positive mass. -/
theorem mass_pos_iff : 0 < μ.mass a ↔ a ∈ μ.values := by
  refine ⟨fun pos => Classical.byContradiction fun absent => ?_, fun occurs => ?_⟩
  · have : μ.mass a = μ.mean fun _ => 0 := mean_congr fun b _ => indicator_false (by grind)
    rw [this, mean_const] at pos
    exact Rat.lt_irrefl pos
  · exact mean_pos (fun _ => indicator_nonneg _) occurs (by rw [indicator_true rfl]; decide)

/-- On the event `key b = k`, a function of the key is a constant. -/
theorem mean_on_fibre (key : α → β) (k : β) (f : β → Rat) :
    μ.mean (fun b => indicator (key b = k) * f (key b)) = μ.prob (key · = k) * f k := by
  rw [prob, ← mean_mul_right]
  exact mean_congr fun b _ => by grind [indicator]

theorem mean_at_point (a : α) (f : α → Rat) :
    μ.mean (fun b => indicator (b = a) * f b) = μ.mass a * f a :=
  mean_on_fibre id a f

theorem mean_eq_of_mass_eq (h : ∀ a, μ.mass a = ν.mass a) (f : α → Rat) :
    μ.mean f = ν.mean f := by
  -- Each side is the double mean of `f a / mass a` over the diagonal `a = b`.
  have cancel (ρ : Law α) : ρ.mean f = ρ.mean fun a => ρ.mass a * (f a / ρ.mass a) :=
    mean_congr fun a occurs => by have := mass_pos_iff.2 occurs; grind
  calc μ.mean f
      = μ.mean fun a => ν.mean fun b => indicator (b = a) * (f b / ν.mass b) := by
        simp only [cancel μ, mean_at_point, h]
    _ = ν.mean fun b => μ.mean fun a => indicator (a = b) * (f a / ν.mass a) := by
        rw [mean_comm]
        exact mean_congr fun b _ => mean_congr fun a _ => by grind [indicator]
    _ = ν.mean f := by simp only [cancel ν, mean_at_point, h]

theorem same_of_mass_eq (h : ∀ a, μ.mass a = ν.mass a) : μ ≈ ν :=
  fun _ => mean_eq_of_mass_eq h _

theorem mean_eq_of_same (h : μ ≈ ν) (f : α → Rat) : μ.mean f = ν.mean f :=
  mean_eq_of_mass_eq (fun _ => h _) f

/-- To tell two laws apart, find one quantity whose means differ. -/
theorem not_same_of_mean_ne (f : α → Rat) (h : μ.mean f ≠ ν.mean f) : ¬μ ≈ ν :=
  fun same => h (mean_eq_of_same same f)

end Law

end ReRoute
