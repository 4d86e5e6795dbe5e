-- Names and aliases
SELECT * FROM customers
SELECT c.*, o.total FROM customers c JOIN orders o ON o.customer_id = c.id
select Name from (select name as Name from customers) t
SELECT customers.name FROM customers WHERE customers.id = 2;
SELECT name n, city c FROM customers ORDER BY n
SELECT -id AS id FROM customers ORDER BY id
SELECT -id AS id FROM customers ORDER BY customers.id
SELECT -id AS id FROM customers ORDER BY id + 0
SELECT id + 1 AS id FROM customers WHERE id = 2
SELECT qty % 2 AS qty, count(*) AS n FROM orders GROUP BY qty
SELECT id, id FROM customers
SELECT "Free Meals (K-12)", "order", "Name" FROM "Odd Table" ORDER BY "order"
SELECT t."Free Meals (K-12)" * 1.0 / t."order" AS "per ""unit""" FROM "Odd Table" AS t
SELECT date, year, value, key, rank, type, text, count, position FROM "Odd Table" WHERE year > 2000 ORDER BY date
SELECT id, sort, view, format, cluster, exclude FROM "Odd Table" ORDER BY id, sort
SELECT id, top FROM "Odd Table" GROUP BY id, top
SELECT id, trim FROM "Odd Table" WHERE trim = 'GT'
SELECT t.interval, t.top, t.trim, "größe" FROM "Odd Table" t
SELECT count(*) AS count, max(id) AS max, min(id) AS first, sum(qty) AS end_ FROM orders ORDER BY count
SELECT source.id FROM orders source JOIN payments target ON source.id = target.id
SELECT sample.id FROM orders AS sample
SELECT orders.name FROM customers AS orders
SELECT 1, 'a', NULL AS nothing_, 2.5
SELECT count(*), sum(qty), max(total), count(DISTINCT status) FROM orders
SELECT qty + 1, qty * 2 - id, -qty, qty > 2, lower(status) FROM orders
-- Joins
SELECT c.name, o.id FROM customers c LEFT JOIN orders o ON o.customer_id = c.id
SELECT c.name, o.id FROM customers c LEFT JOIN orders o ON o.customer_id = c.id AND o.status = 'paid'
SELECT c.name, o.id FROM customers c LEFT JOIN orders o ON o.customer_id = c.id AND c.city = 'Oslo'
SELECT c.name FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE o.customer_id IS NULL
SELECT c.name, o.id FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE c.id = 3
SELECT c.name, o.id FROM customers c RIGHT JOIN orders o ON o.customer_id = c.id AND o.qty = 2 WHERE c.city IS NULL
SELECT c.name, o.id FROM customers c FULL OUTER JOIN orders o ON o.customer_id = c.id AND c.id = 1
SELECT c.name, o.qty, p.amount FROM customers c LEFT JOIN orders o ON o.customer_id = c.id JOIN payments p ON p.id = o.id WHERE p.id = 11
SELECT c.name, o.qty, p.amount FROM customers c JOIN orders o ON o.customer_id = c.id AND c.id = 1 RIGHT JOIN payments p ON p.id = o.id
SELECT c.name, o.qty, p.amount FROM customers c LEFT JOIN orders o ON o.customer_id = c.id LEFT JOIN payments p ON p.id = o.id AND o.qty = 2
SELECT a.name, b.name AS referrer FROM customers a JOIN customers b ON a.referrer = b.id WHERE b.id = 1
SELECT c.id, p.id FROM customers c CROSS JOIN payments p WHERE c.id = 1 OR p.id = 20
SELECT name, total FROM customers, orders WHERE customers.id = customer_id AND customers.id = 1
SELECT * FROM customers c JOIN payments p ON p.customer_id = c.id
SELECT * FROM orders JOIN payments USING (id)
SELECT * FROM orders JOIN payments USING (customer_id, id)
SELECT * FROM orders LEFT JOIN payments USING (customer_id)
SELECT id, qty, amount FROM orders RIGHT JOIN payments USING (id)
SELECT o.id, p.id FROM orders o LEFT JOIN payments p USING (id) WHERE id > 11
SELECT customer_id, count(*) AS n FROM orders JOIN payments USING (customer_id) GROUP BY customer_id
SELECT * FROM orders NATURAL JOIN payments
-- Subqueries and CTEs
SELECT name FROM customers WHERE id IN (SELECT customer_id FROM orders WHERE status = 'paid')
SELECT name FROM customers WHERE id NOT IN (SELECT customer_id FROM orders)
SELECT name FROM customers c WHERE EXISTS (SELECT 1 FROM payments p WHERE p.customer_id = c.id AND p.amount > 10)
SELECT name FROM customers c WHERE NOT EXISTS (SELECT * FROM payments p WHERE p.customer_id = c.id)
SELECT id FROM orders WHERE total > (SELECT avg(total) FROM orders)
SELECT id, (SELECT max(amount) FROM payments) AS most FROM orders
SELECT id FROM orders WHERE (id, qty) IN ((10, 2), (11, 2))
SELECT id FROM payments WHERE (id, customer_id) IN (SELECT id, customer_id FROM orders)
SELECT max(n) AS most FROM (SELECT status, count(*) AS n FROM orders GROUP BY status) AS s
SELECT * FROM (SELECT id FROM orders ORDER BY total DESC LIMIT 3) t WHERE id > 11
WITH orders AS (SELECT id FROM customers) SELECT * FROM orders
WITH a AS (SELECT * FROM orders WHERE qty > 1), b AS (SELECT status, sum(qty) AS q FROM a GROUP BY status) SELECT a.id, b.q FROM a JOIN b ON a.status = b.status
WITH a AS (SELECT id FROM orders) SELECT x.id, y.id AS next FROM a x JOIN a y ON y.id = x.id + 1
WITH a (n, m) AS (SELECT id, qty FROM orders) SELECT m, n FROM a
WITH a AS (SELECT 1 AS x) SELECT * FROM (WITH a AS (SELECT 2 AS x) SELECT x FROM a) b
WITH a AS (SELECT id FROM orders) SELECT id FROM a UNION ALL SELECT id + 1 FROM a
WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) AS s FROM n
WITH RECURSIVE tree AS (SELECT id, 0 AS depth FROM customers WHERE referrer IS NULL UNION ALL SELECT c.id, depth + 1 FROM customers c JOIN tree t ON c.referrer = t.id) SELECT * FROM tree
-- Sets, grouping, order and limits
SELECT id FROM orders INTERSECT SELECT id FROM payments
SELECT id FROM orders EXCEPT SELECT id FROM payments UNION ALL SELECT 10
SELECT id FROM customers UNION ALL SELECT id FROM orders INTERSECT SELECT id FROM payments
SELECT * FROM (SELECT id, 'o' AS kind FROM orders UNION ALL SELECT id, 'p' FROM payments) u ORDER BY id DESC, kind LIMIT 4
SELECT status, count(*) AS n FROM orders GROUP BY 1 HAVING count(*) > 1 ORDER BY 2 DESC, 1
SELECT upper(status) AS s, sum(total) AS t FROM orders GROUP BY s ORDER BY sum(total) DESC
SELECT qty / 2 AS half, count(*) AS n FROM orders GROUP BY qty / 2
SELECT status FROM orders GROUP BY status HAVING status <> 'void' AND min(qty) < 2
SELECT count(*) AS n FROM orders HAVING count(*) > 100
SELECT DISTINCT status FROM orders ORDER BY status DESC
SELECT ALL status FROM orders
SELECT id FROM orders ORDER BY id LIMIT 2 OFFSET 3
SELECT id FROM orders LIMIT 0
SELECT id FROM customers ORDER BY city DESC NULLS LAST, referrer NULLS FIRST, id
SELECT id FROM orders ORDER BY CASE status WHEN 'paid' THEN 0 ELSE 1 END, total DESC
SELECT count(*) FILTER (WHERE qty > 2) AS big, sum(CASE WHEN status = 'paid' THEN qty ELSE 0 END) AS paid FROM orders
-- Windows
SELECT id, row_number() OVER (PARTITION BY status ORDER BY total DESC) AS n, rank() OVER (ORDER BY qty) AS r, dense_rank() OVER (ORDER BY qty) AS d FROM orders
SELECT id, sum(qty) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS s, sum(qty) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS t FROM orders
SELECT id, count(*) OVER (ORDER BY qty RANGE BETWEEN 1 PRECEDING AND CURRENT ROW) AS n, count(*) OVER () AS every FROM orders
SELECT id, lag(qty, 1, 0) OVER w AS before, lead(qty) OVER w AS after FROM orders WINDOW w AS (ORDER BY id)
SELECT id, sum(qty) OVER (w ORDER BY id) AS s FROM orders WINDOW w AS (PARTITION BY status)
SELECT status, sum(qty) * 100.0 / sum(sum(qty)) OVER () AS share FROM orders GROUP BY status
SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY status ORDER BY id) AS n FROM orders) t WHERE n = 1 AND id > 10
-- Operators and literals
SELECT 2 + 3 * 4 AS a, (2 + 3) * 4 AS b, 10 - 2 - 3 AS c, 7 / 2 AS d, -7 % 3 AS e, - -1 AS f, 1 - -1 AS g
SELECT id FROM orders WHERE NOT qty = 2 AND status = 'paid' OR id = 10
SELECT id FROM orders WHERE id = 10 OR id = 11 AND qty = 1
SELECT id FROM orders WHERE NOT (qty = 2 AND id = 10) AND qty != 7 AND qty <> 5
SELECT id FROM orders WHERE qty BETWEEN 2 AND 3 AND id NOT BETWEEN 11 AND 13
SELECT id FROM orders WHERE qty BETWEEN 1 + 1 AND 2 * 2 OR NOT id IN (10, 11, 12, 13, 14)
SELECT name FROM customers WHERE name LIKE '%''%' OR name NOT LIKE '%a%'
SELECT name || ' of ' || coalesce(city, '?') AS label FROM customers
SELECT id FROM customers WHERE vip AND NOT city IS NULL
SELECT id FROM customers WHERE city IS NOT DISTINCT FROM NULL OR referrer IS DISTINCT FROM 1
SELECT 'a;b' AS a, '--x' AS b, '/*x*/' AS c, '' AS d, 'é😀' AS e, '"' AS f, '#1' AS g, ':x ?' AS h
SELECT 1e3 AS a, .5 AS b, 5. AS c, 1.5E-2 AS d, 9007199254740993 AS e, -9223372036854775807 AS f
SELECT id /* one; */ FROM orders -- two; 'three
  WHERE qty = 2
SELECT CAST(qty AS TEXT) AS a, CAST('12' AS INTEGER) AS b, CAST(qty AS REAL) / 4 AS c, CAST(qty AS DECIMAL(10, 2)) AS d, CAST(qty AS DOUBLE PRECISION) AS e, CAST(id AS BIGINT) AS f, CAST(id AS VARCHAR(9)) AS g FROM orders
SELECT nullif(qty, 2) AS a, abs(-qty) AS b, round(total, 1) AS c, replace(status, 'p', 'P') AS d, substr(status, 2, 2) AS e, trim('  x ') AS f, floor(total) AS g, ceil(total) AS h FROM orders
SELECT id FROM orders WHERE placed >= '2024-02-01' AND placed < '2024-03-01'
-- As in decision support
WITH spent AS (SELECT customer_id, status, sum(total) AS amount FROM orders GROUP BY customer_id, status) SELECT name FROM spent s, customers WHERE s.amount > (SELECT avg(amount) * 0.5 FROM spent) AND s.customer_id = id ORDER BY name LIMIT 100
SELECT CASE WHEN (SELECT count(*) FROM orders WHERE qty BETWEEN 1 AND 3) > 2 THEN (SELECT max(qty) FROM orders) ELSE 0 END bucket FROM customers WHERE id = 1
SELECT * FROM (SELECT count(*) a FROM orders WHERE qty > 2) x, (SELECT count(*) b FROM payments) y
SELECT count(*) AS n FROM orders o, customers c WHERE (o.customer_id = c.id AND c.city = 'Oslo' AND qty = 2) OR (o.customer_id = c.id AND c.city = 'Rome')
SELECT start.id, open.qty FROM customers start JOIN orders open ON open.customer_id = start.id
SELECT c.id, o.id, p.id FROM customers c JOIN orders o ON o.customer_id = c.id JOIN payments p ON p.id = o.id
SELECT o.id, qty AS id2 FROM orders o ORDER BY o.id DESC LIMIT 2
SELECT id FROM orders WHERE id = 10 AND NOT qty BETWEEN 3 AND 4 AND status = 'open'
SELECT id FROM orders WHERE CASE WHEN qty > 2 AND id > 12 THEN 1 ELSE 0 END = 1 AND id < 15
SELECT id FROM orders WHERE status LIKE 'p%' AND qty = 1 OR status LIKE 'o%' AND id = 14
SELECT id FROM customers WHERE referrer IS NOT DISTINCT FROM 1 OR id = 4 AND vip
SELECT c.id AS c, o.id AS o FROM customers c LEFT JOIN orders o ON o.customer_id = c.id AND c.id = 1 LEFT JOIN payments p ON p.customer_id = c.id WHERE c.id = 2
SELECT c.id AS c, p.id AS p FROM customers c FULL JOIN payments p ON p.customer_id = c.id WHERE c.id = 2 OR p.id = 20
SELECT n FROM (SELECT 1 AS n, status FROM orders) t GROUP BY n
SELECT 'all' AS kind, count(*) AS n FROM orders GROUP BY kind
SELECT 2 AS k, id FROM orders ORDER BY k, id DESC
SELECT id AS "a#1", qty AS "a#2" FROM orders ORDER BY "a#2", "a#1"
