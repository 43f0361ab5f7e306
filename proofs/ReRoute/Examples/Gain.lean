import ReRoute.Examples.Identification
import ReRoute.Gain

/-!
# The gain theorems on concrete data

The system is `y = x + 2 s + noise`, and the user writes the pathway as `s`, so the true gain is 2.
Whether the data reveal it depends only on how the inputs were sampled.
-/

namespace ReRoute.Examples

open Law Limits

def sampled (inputs : Law (Rat × Rat)) : Data Rat Rat := (plain inputs).observed fun _ s => 2 * s

theorem truth_fits (inputs : Law (Rat × Rat)) : Fits (sampled inputs) fun x s => x + 2 * s :=
  fits_of_exogenous (independent_prod _ _)
    (by simp only [plain, mean_prod, mean_coin, mean_const]; decide +kernel) fun _ _ _ => rfl

theorem two_fits (inputs : Law (Rat × Rat)) : GainFits (sampled inputs) (.all Rat) direct 2 :=
  ⟨id, trivial, truth_fits inputs⟩

/-- Drivers that part a quarter of the time determine the gain. -/
theorem gain_identified_instance (gain : Rat) :
    GainFits (sampled correlated) (.all Rat) direct gain → gain = 2 :=
  (gain_determined_iff (two_fits _)).2 (by rw [explained_all_iff]; decide +kernel) gain

/-- Drivers in lockstep allow every gain. -/
theorem gain_unidentified_instance (gain : Rat) :
    GainFits (sampled lockstep) (.all Rat) direct gain :=
  every_gain_fits (two_fits _) ⟨id, trivial, by decide +kernel⟩ gain

/-- The true pathway, written at 0.7 times its size, fits with a gain of `1 / 0.7`. -/
theorem repair_instance :
    GainFits (sampled correlated) (.all Rat) (fun _ s => 0.7 * (2 * s)) (1 / 0.7) :=
  gain_repairs_scale (Γ := fun _ s => 2 * s) ⟨id, trivial, by simpa using truth_fits _⟩
    (by decide +kernel)

/-- A pathway of the wrong sign fits drivers in lockstep, and no backbone can make it fit drivers
that part. -/
theorem wrong_sign_instance :
    Consistent (sampled lockstep) (.all Rat) (fun _ s => -2 * s)
      ∧ ¬Consistent (sampled correlated) (.all Rat) fun _ s => -2 * s := by
  refine ⟨every_pathway_fits (proxy := id) (by decide +kernel) (two_fits _) _, ?_⟩
  rw [consistent_iff (two_fits _), explained_all_iff]
  decide +kernel

/-- The driver less its mean given the condition. -/
def leftover (x s : Rat) : Rat := s - (x + 1 / 2)

theorem formula_instance :
    2 = (sampled correlated).mean (fun ((x, s), y) => leftover x s * y)
      / (sampled correlated).mean (fun ((x, s), _) => leftover x s * direct x s) := by
  refine gain_formula (two_fits _) leftover (fun F _ => ?_) (by decide +kernel)
  simp only [sampled, Model.observed, plain, mean_map, mean_prod, mean_const]
  simp only [mean, correlated, weightedSum, leftover]
  grind

/-- Backbones `a * x`. -/
def proportional : Backbones Rat where
  Has F := ∃ a, ∀ x, F x = a * x
  combine := fun c d ⟨a, _⟩ ⟨b, _⟩ => ⟨c * a + d * b, by grind⟩

/-- The verdict depends on the class. With `s = x²`, a backbone that is too rigid makes the gain
look determined, while a flexible one allows every gain. -/
theorem class_matters_instance (gain : Rat) :
    let data := sampled (coin (1, 1) (2, 4))
    (GainFits data proportional direct gain → gain = 2) ∧ GainFits data (.all Rat) direct gain := by
  intro data
  have truth : GainFits data proportional direct 2 := ⟨id, ⟨1, by simp⟩, truth_fits _⟩
  refine ⟨(gain_determined_iff truth).2 ?_ gain,
    every_gain_fits (two_fits _) ⟨fun x => x * x, trivial, by decide +kernel⟩ gain⟩
  intro ⟨F, ⟨a, line⟩, explains⟩
  have := explains ((1, 1), 4) (by decide +kernel)
  have := explains ((2, 4), 11) (by decide +kernel)
  grind [direct]

/-- The pathway terms `s` and `x s`. -/
def terms (interaction : Bool) (x s : Rat) : Rat := if interaction then x * s else s

/-- Both gains of a two-term pathway are determined: 2 for `s`, and 0 for `x s`. -/
theorem joint_instance (j : Bool) (gains : Bool → Rat) :
    Consistent (sampled correlated) (.all Rat) (combination [false, true] terms gains) →
      gains j = if j then 0 else 2 := by
  have truth : Consistent (sampled correlated) (.all Rat)
      (combination [false, true] terms fun j => if j then 0 else 2) :=
    ⟨id, trivial, by simpa [combination, terms, Rat.add_zero] using truth_fits correlated⟩
  refine (joint_gain_determined_iff truth j).2 (fun weights explained => ?_) gains
  have constant := explained_all_iff.1 explained
  have low := constant ((0, 0), 1) (by decide +kernel) ((0, 2), 5) (by decide +kernel) rfl
  have high := constant ((1, 0), 2) (by decide +kernel) ((1, 2), 6) (by decide +kernel) rfl
  simp [combination, terms] at low high
  cases j <;> grind

end ReRoute.Examples
