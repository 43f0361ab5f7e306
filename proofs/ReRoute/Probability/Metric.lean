import ReRoute.Probability.Law

/-!
# Distance and continuity

Laws are compared through the means of Lipschitz functions, as in weak convergence. Comparing the
probabilities of events would call even the noise-free response `y = z` discontinuous.
-/

namespace ReRoute

variable {α β : Type}

/-- A metric space with rational distances. -/
class Metric (α : Type) where
  dist : α → α → Rat
  dist_self : ∀ a, dist a a = 0
  dist_pos : ∀ a b, a ≠ b → 0 < dist a b
  dist_comm : ∀ a b, dist a b = dist b a
  triangle : ∀ a b c, dist a c ≤ dist a b + dist b c

export Metric (dist)

theorem dist_nonneg [Metric α] (a b : α) : 0 ≤ dist a b := by
  by_cases same : a = b
  · simp [same, Metric.dist_self]
  · exact Rat.le_of_lt (Metric.dist_pos a b same)

instance : Metric Rat where
  dist a b := (a - b).abs
  dist_self := by grind [Rat.abs]
  dist_pos := by grind [Rat.abs]
  dist_comm := by grind [Rat.abs]
  triangle := by grind [Rat.abs]

instance [Metric α] [Metric β] : Metric (α × β) where
  dist p q := dist p.1 q.1 + dist p.2 q.2
  dist_self p := by grind [Metric.dist_self p.1, Metric.dist_self p.2]
  dist_pos := fun (a, b) (c, d) differ => by
    have : 0 < dist a c ∨ 0 < dist b d :=
      (show a ≠ c ∨ b ≠ d by grind).imp (Metric.dist_pos a c) (Metric.dist_pos b d)
    grind [dist_nonneg a c, dist_nonneg b d]
  dist_comm p q := by rw [Metric.dist_comm p.1, Metric.dist_comm p.2]
  triangle p q r := by grind [Metric.triangle p.1 q.1 r.1, Metric.triangle p.2 q.2 r.2]

theorem dist_rat (a b : Rat) : dist a b = (a - b).abs := rfl

theorem dist_prod [Metric α] [Metric β] (p q : α × β) :
    dist p q = dist p.1 q.1 + dist p.2 q.2 := rfl

variable [Metric α]

/-- `f` changes by at most `slope` per unit of distance. -/
def Lipschitz (slope : Rat) (f : α → Rat) : Prop := ∀ a b, f a - f b ≤ slope * dist a b

def ContinuousAt (f : α → Rat) (a : α) : Prop :=
  ∀ ε > 0, ∃ δ > 0, ∀ b, dist b a < δ → (f b - f a).abs < ε

theorem Lipschitz.continuousAt {f : α → Rat} (h : Lipschitz 1 f) (a : α) : ContinuousAt f a :=
  fun ε pos => ⟨ε, pos, fun b near => by grind [Rat.abs, h a b, h b a, Metric.dist_comm a b]⟩

/-- Finitely many points leave a gap around any given one. -/
theorem exists_gap (points : List α) (a : α) : ∃ δ > 0, ∀ b ∈ points, b ≠ a → δ ≤ dist b a := by
  induction points with
  | nil => exact ⟨1, by decide, by simp⟩
  | cons c rest ih =>
    obtain ⟨δ, pos, gap⟩ := ih
    by_cases same : c = a
    · exact ⟨δ, pos, by grind⟩
    · have := Metric.dist_pos c a same
      exact ⟨min δ (dist c a), by grind, by grind⟩

/-- Two laws that give every Lipschitz function the same mean are the same law. -/
theorem Law.same_of_lipschitz {μ ν : Law α} (h : ∀ f, Lipschitz 1 f → μ.mean f = ν.mean f) :
    μ ≈ ν := by
  refine Law.same_of_mass_eq fun a => ?_
  -- A tent over `a`, too narrow to reach any other value, measures the mass at `a`.
  obtain ⟨δ, pos, gap⟩ := exists_gap (μ.values ++ ν.values) a
  let tent (b : α) : Rat := max 0 (δ - dist b a)
  have gentle : Lipschitz 1 tent := fun b c => by
    grind [Metric.triangle c b a, Metric.dist_comm b c, dist_nonneg b c]
  have measures (ρ : Law α) (sub : ∀ b ∈ ρ.values, b ∈ μ.values ++ ν.values) :
      ρ.mean tent = ρ.mass a * δ := by
    rw [← Law.mean_at_point a fun _ => δ]
    exact Law.mean_congr fun b hb => by grind [indicator, gap b (sub b hb), Metric.dist_self a]
  have equal := h tent gentle
  rw [measures μ (by grind), measures ν (by grind)] at equal
  rw [← Rat.mul_div_cancel (a := μ.mass a) (Rat.ne_of_gt pos), equal,
    Rat.mul_div_cancel (Rat.ne_of_gt pos)]

end ReRoute
