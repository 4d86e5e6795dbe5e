WITH RECURSIVE b AS (SELECT x + 1 AS y FROM a), a AS (SELECT id AS x FROM orders) SELECT * FROM b
SELECT status FROM orders GROUP BY status HAVING 'paid up' LIKE max(status) || '%'
TABLE payments
SELECT id FROM ONLY orders
SELECT count(o.*), count(c.*) FROM customers c LEFT JOIN orders o ON o.customer_id = c.id
SELECT to_jsonb(c.*) FROM customers c
SELECT j.name, j.qty FROM (customers c JOIN orders o ON o.customer_id = c.id) AS j
(SELECT id, qty FROM orders) ORDER BY qty + id DESC LIMIT 2
SELECT id FROM orders ORDER BY id USING >
SELECT status, qty, count(*) FROM orders GROUP BY GROUPING SETS (ROLLUP (status), (qty))
SELECT id, sum(qty) OVER (ORDER BY placed RANGE BETWEEN '1 day'::interval PRECEDING AND CURRENT ROW) FROM orders
SELECT 'a'
  'b' AS joined
SELECT concat(VARIADIC ARRAY['a', 'b'])
SELECT N'x'
SELECT json_agg(o) FROM customers c LEFT JOIN orders o ON o.customer_id = c.id
SELECT id FROM orders WHERE id = ANY (VALUES (10))
SELECT char 'abc' AS c
SELECT e.key FROM customers c LEFT JOIN payments p ON p.customer_id = c.id CROSS JOIN LATERAL jsonb_each(to_jsonb(p)) e
