import ReRoute.Probability.Independence
import ReRoute.Probability.Metric
import ReRoute.Probability.NullSets

/-!
# Target determination

Data fix a response only almost everywhere, and a query asks about one point. Target determination
is the step from the first to the second. Everything here holds for any family of null sets.
-/

namespace ReRoute

variable {P Y : Type} {N : NullSets P} {target : P}

/-- Target determination: responses of the class that agree almost everywhere agree at `target`. -/
def Determines (N : NullSets P) (inClass : (P → Law Y) → Prop) (target : P) : Prop :=
  ∀ K K', inClass K → inClass K' → N.AlmostEverywhere (fun p => K p ≈ K' p) → K target ≈ K' target

/-- **A point of positive mass** is determined in every class. -/
theorem determines_of_mass (inClass : (P → Law Y) → Prop) (mass : N.HasMass target) :
    Determines N inClass target := by
  intro K K' _ _ agree
  obtain ⟨_, rfl, same⟩ := agree.exists_in mass
  exact same

/-- With no restriction on the response, and two outcomes to choose from, no other point is. -/
theorem determines_unrestricted_iff {y y' : Y} (distinct : y ≠ y') :
    Determines N (fun _ : P → Law Y => True) target ↔ N.HasMass target := by
  refine ⟨fun determines null => ?_, determines_of_mass _⟩
  classical
  have same := determines (fun _ => .sure y) (fun p => .sure (if p = target then y' else y))
    trivial trivial (N.subset null fun p differ => Classical.byContradiction fun away =>
      differ fun _ => by simp only [if_neg away])
  simpa [Law.prob, Law.mean_sure, indicator, distinct] using same (· = y')

variable [Metric P]

/-- No ball around `target` is null. The point itself may still have no mass. -/
def NullSets.InSupport (N : NullSets P) (target : P) : Prop :=
  ∀ δ > 0, ¬N.Null fun p => dist p target < δ

/-- Continuous functions that agree almost everywhere agree throughout the support. -/
theorem eq_of_continuousAt {f g : P → Rat} (inside : N.InSupport target)
    (hf : ContinuousAt f target) (hg : ContinuousAt g target)
    (agree : N.AlmostEverywhere fun p => f p = g p) : f target = g target := by
  refine Classical.byContradiction fun differ => ?_
  have half : 0 < (f target - g target).abs / 2 := by grind [Rat.abs]
  obtain ⟨δ, _, nearF⟩ := hf _ half
  obtain ⟨δ', _, nearG⟩ := hg _ half
  obtain ⟨p, near, same⟩ := agree.exists_in (inside (min δ δ') (by grind))
  have := nearF p (by grind)
  have := nearG p (by grind)
  clear nearF nearG
  grind [Rat.abs]

/-- The response is weakly continuous at `target`: so is the mean of each Lipschitz function. -/
def ContinuousResponse [Metric Y] (target : P) (K : P → Law Y) : Prop :=
  ∀ f, Lipschitz 1 f → ContinuousAt (fun p => (K p).mean f) target

/-- **A point inside the support** is determined among continuous responses. -/
theorem determines_of_continuous [Metric Y] (inside : N.InSupport target) :
    Determines N (ContinuousResponse (Y := Y) target) target := by
  intro K K' continuous continuous' agree
  refine Law.same_of_lipschitz fun f gentle => ?_
  exact eq_of_continuousAt (f := fun p => (K p).mean f) (g := fun p => (K' p).mean f) inside
    (continuous f gentle) (continuous' f gentle)
    (N.subset agree fun _ differ same => differ (Law.mean_eq_of_same same f))

end ReRoute
