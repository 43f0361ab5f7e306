import ReRoute.Fit

/-!
# When the data determine a pathway's gain

The model is `E[y | x, s] = F x + gain * Γ x s`. The gain is determined exactly when the pathway
varies in a way that the backbone cannot imitate. Otherwise the data say nothing about it.
-/

namespace ReRoute

variable {X S Name : Type} {data : Data X S} {V : Backbones X} {Γ : X → S → Rat} {gain : Rat}

/-- With some backbone of the class, the pathway times `gain` fits the data. -/
def GainFits (data : Data X S) (V : Backbones X) (Γ : X → S → Rat) (gain : Rat) : Prop :=
  Consistent data V fun x s => gain * Γ x s

theorem Explained.scale {term scaled : X → S → Rat} (explained : Explained data V term) (c : Rat)
    (h : ∀ x s, scaled x s = c * term x s) : Explained data V scaled := by
  obtain ⟨F, member, explains⟩ := explained
  refine ⟨_, V.combine c 0 member member, fun row occurs => ?_⟩
  rw [h, explains row occurs]
  grind

/-- **Not identified.** If the conditions explain the pathway, every gain fits. -/
theorem every_gain_fits (truth : GainFits data V Γ gain) (explained : Explained data V Γ)
    (other : Rat) : GainFits data V Γ other :=
  (consistent_iff truth _).2 (explained.scale (other - gain) (by grind))

/-- **Identified.** Only one gain fits exactly when the conditions do not explain the pathway. -/
theorem gain_determined_iff (truth : GainFits data V Γ gain) :
    (∀ other, GainFits data V Γ other → other = gain) ↔ ¬Explained data V Γ := by
  constructor
  · intro unique explained
    have := unique _ (every_gain_fits truth explained (gain + 1))
    grind
  · intro varies other fits
    refine Classical.byContradiction fun differ => varies ?_
    exact ((consistent_iff truth _).1 fits).scale (other - gain)⁻¹ (by grind)

/-- A pathway written at `scale` times its true size is repaired by dividing the gain by it. -/
theorem gain_repairs_scale (truth : GainFits data V Γ gain) {scale : Rat} (nonzero : scale ≠ 0) :
    GainFits data V (fun x s => scale * Γ x s) (gain / scale) := by
  have cancel (z : Rat) : gain / scale * (scale * z) = gain * z := by grind
  simpa only [GainFits, cancel] using truth

/-- **The estimator.** Take any `residual` that no backbone correlates with, such as what is left of
the pathway after regressing it on the conditions. Then `gain = E[residual y] / E[residual Γ]`. -/
theorem gain_formula (truth : GainFits data V Γ gain) (residual : X → S → Rat)
    (orthogonal : ∀ F, V.Has F → data.mean (fun ((x, s), _) => residual x s * F x) = 0)
    (relevant : data.mean (fun ((x, s), _) => residual x s * Γ x s) ≠ 0) :
    gain = data.mean (fun ((x, s), y) => residual x s * y)
      / data.mean (fun ((x, s), _) => residual x s * Γ x s) := by
  obtain ⟨F, member, fits⟩ := truth
  have parts : data.mean (fun ((x, s), y) => residual x s * y)
      = data.mean (fun ((x, s), y) => residual x s * (y - (F x + gain * Γ x s)))
        + data.mean (fun ((x, s), _) => residual x s * F x)
        + gain * data.mean (fun ((x, s), _) => residual x s * Γ x s) := by
    rw [← Law.mean_mul_left, ← Law.mean_add, ← Law.mean_add]
    exact Law.mean_congr fun ((x, s), y) _ => by grind
  rw [parts, fits residual, orthogonal F member]
  grind

/-- `Σ gains j * terms j`: a pathway that is a sum over the named drivers. -/
def combination (names : List Name) (terms : Name → X → S → Rat) (gains : Name → Rat)
    (x : X) (s : S) : Rat :=
  (names.map fun j => gains j * terms j x s).sum

/-- **One gain among several** is determined exactly when the conditions explain no combination
that includes its term. So another rerouted driver can be a proxy too. -/
theorem joint_gain_determined_iff {names : List Name} {terms : Name → X → S → Rat}
    {gains : Name → Rat} (truth : Consistent data V (combination names terms gains)) (j : Name) :
    (∀ other, Consistent data V (combination names terms other) → other j = gains j) ↔
      ∀ weights, Explained data V (combination names terms weights) → weights j = 0 := by
  have linear (other : Name → Rat) (x : X) (s : S) :
      combination names terms other x s - combination names terms gains x s
        = combination names terms (fun k => other k - gains k) x s := by
    clear truth
    unfold combination
    induction names <;> simp only [List.map, List.sum_nil, List.sum_cons] <;> grind
  simp only [consistent_iff truth, linear]
  constructor
  · intro unique weights explained
    have := unique (fun k => weights k + gains k) (by simpa only [Rat.add_sub_cancel])
    grind
  · intro varies other explained
    have := varies _ explained
    grind

end ReRoute
