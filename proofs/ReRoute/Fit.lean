import ReRoute.Model

/-!
# What factual data can say about a pathway

The data are a law over conditions `x`, driver `s` and a noisy outcome `y`. The model is
`E[y | x, s] = F x + Γ x s`, where the backbone `F` is free within a class. The data can check
exactly that part of a pathway which no backbone could supply.
-/

namespace ReRoute

/-- The law of conditions, driver and a numerical outcome. -/
abbrev Data (X S : Type) := Law ((X × S) × Rat)

/-- A class of backbones, closed under linear combinations. -/
structure Backbones (X : Type) where
  Has : (X → Rat) → Prop
  combine : ∀ {F G : X → Rat} (a b : Rat), Has F → Has G → Has fun x => a * F x + b * G x

/-- Every function of the conditions: the limit of a flexible network. -/
def Backbones.all (X : Type) : Backbones X := ⟨fun _ => True, fun _ _ _ _ => trivial⟩

variable {X S : Type}

/-- `f` is the outcome's conditional mean: no function of the inputs correlates with its errors. -/
def Fits (data : Data X S) (f : X → S → Rat) : Prop :=
  ∀ probe : X → S → Rat, data.mean (fun ((x, s), y) => probe x s * (y - f x s)) = 0

/-- With some backbone of the class, the pathway `Γ` fits the data. -/
def Consistent (data : Data X S) (V : Backbones X) (Γ : X → S → Rat) : Prop :=
  ∃ F, V.Has F ∧ Fits data fun x s => F x + Γ x s

/-- On the data, `term` equals a backbone of the class: the conditions are a perfect proxy. -/
def Explained (data : Data X S) (V : Backbones X) (term : X → S → Rat) : Prop :=
  ∃ F, V.Has F ∧ ∀ row ∈ data.values, term row.1.1 row.1.2 = F row.1.1

variable {data : Data X S} {V : Backbones X} {f g Γ : X → S → Rat}

/-- The link to the causal model: with exogenous noise of mean zero, the true mechanism fits. -/
theorem fits_of_exogenous {Z : Type} {M : Model X S Z Rat Rat} {Γ : X → S → Z}
    (exogenous : M.Exogenous) (centred : M.world.mean (·.2) = 0)
    (mechanism : ∀ x s u, M.outcome x s (Γ x s) u = f x s + u) : Fits (M.observed Γ) f := by
  intro probe
  have error (a u : Rat) : a + u - a = u := by grind
  simp only [Model.observed, Law.mean_map, mechanism, error]
  rw [exogenous.mean_eq]
  simp only [Law.mean_mul_left, centred, Rat.mul_zero, Law.mean_const]

/-- The conditional mean is unique on the data, and free everywhere else. -/
theorem Fits.iff_agree (fits : Fits data f) :
    Fits data g ↔ ∀ row ∈ data.values, g row.1.1 row.1.2 = f row.1.1 row.1.2 := by
  refine ⟨fun fits' row occurs => Classical.byContradiction fun differ => ?_,
    fun agree probe => (Law.mean_congr fun row occurs => ?_).trans (fits probe)⟩
  · -- Probing both fits with their own gap shows that its mean square is zero.
    let gap x s := g x s - f x s
    have square_nonneg (a : Rat) : 0 ≤ a * a := by
      have := @Rat.mul_nonneg a a
      have := @Rat.mul_nonneg (-a) (-a)
      grind
    have square_pos (a : Rat) (h : a ≠ 0) : 0 < a * a :=
      Rat.lt_of_le_of_ne (square_nonneg a) (Ne.symm (by simpa [Rat.mul_eq_zero]))
    have pos : 0 < data.mean fun ((x, s), _) => gap x s * gap x s :=
      Law.mean_pos (fun _ => square_nonneg _) occurs (square_pos _ (by grind))
    have split : (data.mean fun ((x, s), _) => gap x s * gap x s)
        = data.mean (fun ((x, s), y) => gap x s * (y - f x s))
          - data.mean (fun ((x, s), y) => gap x s * (y - g x s)) := by
      rw [← Law.mean_sub]
      exact Law.mean_congr fun ((x, s), y) _ => by grind
    rw [split, fits gap, fits' gap] at pos
    grind
  · simp only [agree row occurs]

/-- **The leftover check.** Given a pathway that fits, another one fits exactly when the conditions
explain the difference between them. -/
theorem consistent_iff (truth : Consistent data V Γ) (Γ' : X → S → Rat) :
    Consistent data V Γ' ↔ Explained data V fun x s => Γ' x s - Γ x s := by
  obtain ⟨F, member, fits⟩ := truth
  constructor
  · intro ⟨F', member', fits'⟩
    refine ⟨_, V.combine 1 (-1) member member', fun row occurs => ?_⟩
    have := fits.iff_agree.1 fits' row occurs
    grind
  · intro ⟨G, member', explains⟩
    refine ⟨_, V.combine 1 (-1) member member', fits.iff_agree.2 fun row occurs => ?_⟩
    have := explains row occurs
    grind

/-- An unrestricted backbone explains a term unless it varies between rows with equal conditions. -/
theorem explained_all_iff {term : X → S → Rat} :
    Explained data (.all X) term ↔ ∀ a ∈ data.values, ∀ b ∈ data.values,
      a.1.1 = b.1.1 → term a.1.1 a.1.2 = term b.1.1 b.1.2 := by
  refine ⟨fun ⟨F, _, explains⟩ a ha b hb same => by rw [explains a ha, explains b hb, same],
    fun constant => ?_⟩
  let value x v := ∃ b ∈ data.values, b.1.1 = x ∧ term b.1.1 b.1.2 = v
  refine ⟨fun x => Classical.epsilon (value x), trivial, fun a ha => ?_⟩
  obtain ⟨b, hb, same, chosen⟩ := Classical.epsilon_spec (p := value a.1.1) ⟨_, a, ha, rfl, rfl⟩
  exact (constant b hb a ha same).symm.trans chosen

/-- **Cannot be checked.** If the driver is a function of the conditions, every pathway fits as
well as the true one: with the wrong sign, with a missing term, or with none at all. -/
theorem every_pathway_fits {proxy : X → S}
    (entangled : ∀ row ∈ data.values, row.1.2 = proxy row.1.1)
    (truth : Consistent data (.all X) Γ) (Γ' : X → S → Rat) : Consistent data (.all X) Γ' :=
  (consistent_iff truth Γ').2 ⟨fun x => Γ' x (proxy x) - Γ x (proxy x), trivial,
    fun row occurs => by simp only [entangled row occurs]⟩

end ReRoute
